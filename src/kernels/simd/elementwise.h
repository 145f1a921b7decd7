#include "kernels/simd/vectors.h"
#include "libtorch/tensors.h"

#if defined(FULGUR_SIMD_ELEMENTWISE) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_ELEMENTWISE
#undef FULGUR_SIMD_ELEMENTWISE
#else
#define FULGUR_SIMD_ELEMENTWISE
#endif

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {

/// The kernel of an elementwise op, from its `formula` for vectors. It takes dense inputs of one layout.
bool elementwise(Results& results, const auto& formula, const Tensor& first, const auto&... others) {
  if (!have_tuned_type(first, others...) || !first.is_non_overlapping_and_dense() ||
      !(is_laid_out_like(first, others) && ...))
    return false;
  const Tensor result = results.add_like(first);
  if (!results.fit()) return false;
  with_type_of(first, [&]<class T>() {
    const auto run = [&](T* output, const auto*... inputs) {
      parallel_for(first.numel(), elements_for_a_thread, [=](Index begin, Index end) {
        for_vectors(begin, end,
                    [=](Index i, auto part) { store(formula(load(inputs + i, part)...), output + i, part); });
      });
    };
    T* const output = writing<T>(result);
    run(output, reading<T>(first), reading<T>(others)...);
  });
  return true;
}

/// The same for an op that has only tensors for arguments.
template <auto Formula>
bool unary(Results& results, const Tensor& x) {
  return elementwise(results, [](Vector a) { return Formula(a); }, x);
}
template <auto Formula>
bool binary(Results& results, const Tensor& x, const Tensor& y) {
  return elementwise(results, [](Vector a, Vector b) { return Formula(a, b); }, x, y);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
