
#include "kernels/simd/vectors.h"

#if defined(FULGUR_SIMD_SOFTMAX) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_SOFTMAX
#undef FULGUR_SIMD_SOFTMAX
#else
#define FULGUR_SIMD_SOFTMAX
#endif

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {

/// It may pass over NaN.
template <class T>
HWY_INLINE float largest_of(const T* row, Index length) {
  // Two, since each comparison waits for the one before.
  Vector largest = all(-infinity);
  Vector other = largest;
  for_vectors(0, length, [&](Index i, auto part) {
    other = hn::Max(other, only(part, load(row + i, part), -infinity));
    std::swap(largest, other);
  });
  return hn::ReduceMax(floats, hn::Max(largest, other));
}

/// The sum of `exp(x - shift)` over a row. The terms go to `terms`, unless that is `nullptr`.
template <class T, class Terms = std::nullptr_t>
HWY_INLINE float sum_of_exps(const T* row, Index length, float shift, Terms terms = nullptr) {
  Vector sum = all(0);
  for_vectors(0, length, [&](Index i, auto part) {
    hwy::Prefetch(row + length + i);  // The next row comes from memory meanwhile.
    const Vector term = exp(load(row + i, part) - all(shift));
    if constexpr (!std::is_null_pointer_v<Terms>) store(term, terms + i, part);
    sum += only(part, term);
  });
  return sum_of(sum);
}

/// Returns the logarithm of the sum of the exponentials. The output may be the input. If `is_safe`, a row that is
/// masked whole gives zeros instead of NaN.
template <class T>
HWY_INLINE float softmax_row(const T* input, T* output, Index length, bool is_safe) {
  const float largest = largest_of(input, length);
  const float shift = is_safe && largest == -infinity ? 0 : largest;
  // Terms in 16 bits would be rounded twice, so they are computed twice.
  constexpr bool keeps_terms = std::same_as<T, float>;
  const float sum = keeps_terms ? sum_of_exps(input, length, shift, output) : sum_of_exps(input, length, shift);
  const Vector scale = all(sum == 0 ? 0 : 1 / sum);
  for_vectors(0, length, [&](Index i, auto part) {
    store((keeps_terms ? load(output + i, part) : exp(load(input + i, part) - all(shift))) * scale, output + i, part);
  });
  return sum == 0 ? 0 : shift + std::log(sum);
}

template <class T, class U>
HWY_INLINE float dot(const T* one, const U* other, Index length) {
  Vector sum = all(0);
  for_vectors(0, length,
              [&](Index i, auto part) { sum = hn::MulAdd(load(one + i, part), load(other + i, part), sum); });
  return sum_of(sum);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
