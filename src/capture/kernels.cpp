#include "capture/kernels.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "base/clock.h"
#include "capture/matmul.h"
#include "libtorch/generators.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

using at::Tensor;

/// In multiplications or elements: up to where LibTorch's threads gain nothing, and from where a BLAS is better at
/// using the caches.
constexpr std::int64_t most_for_one_thread = 1 << 15;
constexpr std::int64_t most_products = 1 << 25;

bool is_plain_float(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && !tensor.is_neg();
}

Matrix matrix_of(const Tensor& tensor) {
  return {static_cast<const float*>(tensor.const_data_ptr()), tensor.stride(0), tensor.stride(1)};
}

struct Product {
  /// May be undefined.
  Tensor bias;
  Tensor left;
  Tensor right;
  Tensor result;

  MatmulShape shape(std::int64_t block) const { return {left.size(0), right.size(1), left.size(1), block}; }

  void by_libtorch() { bias.defined() ? at::addmm_out(result, bias, left, right) : at::mm_out(result, left, right); }

  void in_blocks_of(std::int64_t block) const {
    matmul(shape(block), matrix_of(left), matrix_of(right), bias.defined() ? bias.const_data_ptr<float>() : nullptr,
           result.mutable_data_ptr<float>());
  }
};

double best_time_of(const std::function<void()>& code) {
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 3; ++round) {
    const double began = now();
    code();
    best = std::min(best, now() - began);
  }
  return best;
}

// The order of a BLAS's additions follows from the shapes, and two orders don't give the same bits for all of a matrix
// of random numbers. The usual ones cut the depth into blocks of a fixed length, or a short one into halves.
std::optional<std::int64_t> block_with_libtorchs_bits(const Product& product) {
  const at::Generator generator = cpu_generator(1);
  const auto random_like = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    const auto count = static_cast<std::int64_t>(bytes_spanned(tensor.sizes(), tensor.strides(), 1));
    return at::empty({count}, at::kFloat).uniform_(-1, 1, generator).as_strided(tensor.sizes(), tensor.strides());
  };
  Product trial{random_like(product.bias), random_like(product.left), random_like(product.right),
                at::empty(product.result.sizes(), at::kFloat)};
  const double libtorchs_time = best_time_of([&] { trial.by_libtorch(); });
  const Tensor expected = trial.result.clone();
  const std::int64_t depth = product.left.size(1);
  for (const std::int64_t block : std::initializer_list<std::int64_t>{depth, (depth + 1) / 2, 192, 256, 384}) {
    if (!can_matmul(trial.shape(block), matrix_of(trial.right))) continue;
    trial.in_blocks_of(block);
    if (!trial.result.equal(expected)) continue;
    return best_time_of([&] { trial.in_blocks_of(block); }) < 1.5 * libtorchs_time ? std::optional(block)
                                                                                   : std::nullopt;
  }
  return std::nullopt;
}

Kernel product_kernel(const Product& product) {
  const auto& [bias, left, right, result] = product;
  const std::int64_t count = result.numel() * left.size(1);
  const bool is_row =
      !bias.defined() || (is_plain_float(bias) && bias.sizes() == result.sizes().slice(1) && bias.is_contiguous());
  if (!is_plain_float(left) || !is_plain_float(right) || !is_plain_float(result) || !result.is_contiguous() ||
      !is_row || count == 0 || count > (at::get_num_threads() == 1 ? most_products : 16 * most_for_one_thread) ||
      !can_matmul(product.shape(1), {nullptr, right.stride(0), right.stride(1)}))
    return {};
  const std::optional<std::int64_t> block = block_with_libtorchs_bits(product);
  return block ? Kernel([=] { product.in_blocks_of(*block); }) : nullptr;
}

/// Gives `result` the elements of `passed`, and zero where `gate` is shut.
Kernel gate_kernel(const Tensor& passed, const Tensor& gate, const Tensor& result, auto is_shut) {
  const auto is_like_result = [&](const Tensor& one) {
    return is_plain_float(one) && one.sizes() == result.sizes() && one.strides() == result.strides();
  };
  if (!is_like_result(passed) || !is_like_result(gate) || !is_plain_float(result) ||
      !result.is_non_overlapping_and_dense() || result.numel() > most_for_one_thread)
    return {};
  return [=] {
    const auto* values = passed.const_data_ptr<float>();
    std::transform(values, values + result.numel(), gate.const_data_ptr<float>(), result.mutable_data_ptr<float>(),
                   [&](float value, float level) { return is_shut(level) ? 0 : value; });
  };
}

}  // namespace

Kernel kernel_for(const c10::OperatorHandle& op, std::span<const c10::IValue> operands) {
  if (!op.schema().overload_name().empty()) return {};
  const std::string& name = op.schema().name();
  const auto tensor = [&](std::size_t index) { return operands[index].toTensor(); };
  const auto is = [&](std::size_t index, double number) {
    return !operands[index].isComplexDouble() && operands[index].toScalar().toDouble() == number;
  };
  if (name == "aten::mm") return product_kernel({{}, tensor(0), tensor(1), tensor(2)});
  if (name == "aten::addmm" && is(3, 1) && is(4, 1))
    return product_kernel({tensor(0), tensor(1), tensor(2), tensor(5)});
  if (name == "aten::relu") return gate_kernel(tensor(0), tensor(0), tensor(1), [](float level) { return level < 0; });
  if (name == "aten::threshold_backward" && is(2, 0))
    return gate_kernel(tensor(0), tensor(1), tensor(3), [](float level) { return level <= 0; });
  return {};
}

}  // namespace fulgur::detail
