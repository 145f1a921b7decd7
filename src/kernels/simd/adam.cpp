// Adam and AdamW, in the order of LibTorch's fused kernel. That one is compiled only for AVX2, and calls ops for each
// parameter, which takes longer than updating a small one.
#include <cmath>

#include "libtorch/tensors.h"

#define HWY_TARGET_INCLUDE "kernels/simd/adam.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

using List = std::span<const c10::IValue>;

template <bool IsDecoupled>
bool adam(Results& /*results*/, List weights, List grads, List means, List squares, List /*peaks*/, List steps,
          double lr, double beta1, double beta2, double decay, double eps, bool amsgrad, bool maximizes,
          const Tensor& grad_scale, const Tensor& skip) {
  const auto fits = [&](List list, auto is_right) {
    return std::ranges::equal(list, weights, [&](const c10::IValue& one, const c10::IValue& weight) {
      return one.toTensor().scalar_type() == at::kFloat && is_right(one.toTensor(), weight.toTensor());
    });
  };
  const auto is_alike = [](const Tensor& one, const Tensor& weight) {
    return one.is_non_overlapping_and_dense() && is_laid_out_like(one, weight);
  };
  if (amsgrad || maximizes || grad_scale.defined() || skip.defined() || beta1 <= 0.5 ||
      !std::ranges::all_of(std::array{weights, grads, means, squares},
                           [&](List list) { return fits(list, is_alike); }) ||
      !fits(steps, [](const Tensor& step, const Tensor& /*weight*/) { return step.numel() == 1; }))
    return false;

  const auto number = [](double value) FULGUR_INLINE { return all(static_cast<float>(value)); };
  for (std::size_t next = 0; next < weights.size(); ++next) {
    const double step = *reading<float>(steps[next].toTensor());
    const double rate = lr / (1 - std::pow(beta1, step));
    const double correction = std::sqrt(1 - std::pow(beta2, step));
    const auto data = [&](List list) { return writing<float>(list[next].toTensor()); };
    const auto update = [=, weight = data(weights), grad = reading<float>(grads[next].toTensor()), mean = data(means),
                         square = data(squares)](Index i, auto part) FULGUR_INLINE {
      Vector w = load(weight + i, part);
      Vector g = load(grad + i, part);
      if (IsDecoupled) w *= number(1 - lr * decay);
      if (!IsDecoupled && decay != 0) g = hn::MulAdd(w, number(decay), g);
      const Vector m = hn::MulAdd(number(1 - beta1), g - load(mean + i, part), load(mean + i, part));
      const Vector v = hn::MulAdd(number(1 - beta2) * g, g, load(square + i, part) * number(beta2));
      store(m, mean + i, part);
      store(v, square + i, part);
      store(w - number(rate) * m / (hn::Sqrt(v) / number(correction) + number(eps)), weight + i, part);
    };
    parallel_for(weights[next].toTensor().numel(), elements_for_a_thread, [&](Index begin, Index end) {
      const auto own = update;  // So that the compiler needn't fear that the stores change it.
      for_vectors(begin, end, own);
    });
  }
  return true;
}

}  // namespace

void add_adam() {
  add_override("aten::_fused_adam_", boxed<adam<false>>);
  add_override("aten::_fused_adamw_", boxed<adam<true>>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
