// The sum of a small matrix's rows, which is the gradient of a bias. LibTorch takes longer to prepare it than to add.
#define HWY_TARGET_INCLUDE "kernels/simd/sum.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Over more, the error of adding one after the other would pass that of LibTorch's cascade.
constexpr Index most_rows = 128;

bool sum(Results& results, const Tensor& x, at::IntArrayRef dims, bool keeps_dim, std::optional<at::ScalarType> type) {
  if (!have_tuned_type(x) || x.dim() != 2 || dims != at::IntArrayRef{0} ||
      type.value_or(x.scalar_type()) != x.scalar_type() || !x.is_contiguous() || x.size(0) > most_rows ||
      x.numel() > 2 * elements_for_a_thread)
    return false;
  const Index columns = x.size(1);
  const Tensor result = results.add(at::IntArrayRef{1, columns}.slice(keeps_dim ? 0 : 1), x.scalar_type());
  if (!results.fit()) return false;
  with_type_of(x, [&]<class T>() {
    for_vectors(0, columns, [&, rows = std::span(reading<T>(x), x.numel())](Index column, auto part) {
      Vector total = all(0);
      for (Index i = column; i < std::ssize(rows); i += columns) total += load(&rows[i], part);
      store(total, writing<T>(result) + column, part);
    });
  });
  return true;
}

}  // namespace

void add_sum() { add_override("aten::sum.dim_IntList", boxed<sum>); }

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
