// Softmax and its logarithm along the last dimension. All passes over a row are made while it is in the cache.
#define HWY_TARGET_INCLUDE "kernels/simd/softmax.cpp"
#include "kernels/simd/softmax.h"

#include "kernels/simd/entries.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Calls `code(length, output, inputs...)` for each row.
bool by_rows(Results& results, Index dim, const auto& code, const Tensor& first, const auto&... others) {
  if (!have_tuned_type(first, others...) || !are_contiguous(first, others...) || first.dim() == 0 ||
      (dim != -1 && dim != first.dim() - 1) || ((others.sizes() != first.sizes()) || ...))
    return false;
  const Tensor result = results.add(first.sizes(), first.scalar_type());
  if (!results.fit()) return false;
  const Index length = first.size(-1);
  with_type_of(first, [&]<class T>() {
    const auto run = [&](T* output, const auto*... inputs) {
      for_rows(first.numel() / length, length,
               [&](Index row) { code(length, output + row * length, (inputs + row * length)...); });
    };
    run(writing<T>(result), reading<T>(first), reading<T>(others)...);
  });
  return true;
}

bool softmax_of(Results& results, const Tensor& x, Index dim, bool is_safe) {
  const auto row = [=](Index length, auto* output, const auto* input) { softmax_row(input, output, length, is_safe); };
  return by_rows(results, dim, row, x);
}

bool softmax(Results& results, const Tensor& x, Index dim, bool widens) {
  return !widens && softmax_of(results, x, dim, /*is_safe=*/false);
}

bool safe_softmax(Results& results, const Tensor& x, Index dim, std::optional<at::ScalarType> type) {
  return type.value_or(x.scalar_type()) == x.scalar_type() && softmax_of(results, x, dim, /*is_safe=*/true);
}

bool softmax_backward(Results& results, const Tensor& grad, const Tensor& y, Index dim, at::ScalarType input_type) {
  const auto row = [](Index length, auto* output, const auto* grads, const auto* shares) {
    const Vector mean = all(dot(grads, shares, length));
    for_vectors(0, length, [&](Index i, auto part) {
      store(load(shares + i, part) * (load(grads + i, part) - mean), output + i, part);
    });
  };
  return input_type == grad.scalar_type() && by_rows(results, dim, row, grad, y);
}

bool log_softmax(Results& results, const Tensor& x, Index dim, bool widens) {
  const auto row = [](Index length, auto* output, const auto* input) {
    const float largest = largest_of(input, length);
    const float log_sum = std::log(sum_of_exps(input, length, largest));
    // Added to a large `largest` first, the logarithm would be rounded away.
    for_vectors(0, length, [&](Index i, auto part) {
      store(load(input + i, part) - all(largest) - all(log_sum), output + i, part);
    });
  };
  return !widens && by_rows(results, dim, row, x);
}

bool log_softmax_backward(Results& results, const Tensor& grad, const Tensor& y, Index dim, at::ScalarType input_type) {
  const auto row = [](Index length, auto* output, const auto* grads, const auto* logs) {
    Vector sums = all(0);
    for_vectors(0, length, [&](Index i, auto part) { sums += load(grads + i, part); });
    const Vector sum = all(sum_of(sums));
    for_vectors(0, length, [&](Index i, auto part) {
      store(hn::NegMulAdd(exp(load(logs + i, part)), sum, load(grads + i, part)), output + i, part);
    });
  };
  return input_type == grad.scalar_type() && by_rows(results, dim, row, grad, y);
}

}  // namespace

void add_softmax() {
  add_override("aten::_log_softmax", boxed<log_softmax>);
  add_override("aten::_log_softmax_backward_data", boxed<log_softmax_backward>);
  add_override("aten::_safe_softmax", boxed<safe_softmax>);
  add_override("aten::_softmax", boxed<softmax>);
  add_override("aten::_softmax_backward_data", boxed<softmax_backward>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
