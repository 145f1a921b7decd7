#include "kernels/matmul.h"

#include <ATen/ExpandUtils.h>

#include "kernels/product.h"
#include "kernels/types.h"
#include "libtorch/overrides.h"

namespace fulgur::detail {
namespace {

using at::Tensor;

/// `added` may be undefined.
template <std::int64_t Dims>
bool add_product(Results& results, const Tensor& added, const Tensor& left, const Tensor& right) {
  if (!have_tuned_type(left, right, added) || left.dim() != Dims || right.dim() != Dims ||
      left.size(-1) != right.size(-2) || (Dims == 3 && left.size(0) != right.size(0)))
    return false;
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  if (added.defined() && !at::is_expandable_to(added.sizes(), sizes)) return false;
  const Tensor result = results.add(sizes, left.scalar_type());
  if (!results.fit()) return false;

  const bool is_bias = added.defined() && added.dim() == 1 && added.size(0) == sizes.back() && added.is_contiguous();
  const bool accumulates = added.defined() && !is_bias;
  const Tensor readable_left = as_operand(left);
  const Tensor readable_right = as_operand(right);
  Product product{.batch = Dims == 3 ? sizes[0] : 1,
                  .rows = left.size(-2),
                  .columns = right.size(-1),
                  .depth = left.size(-1),
                  .left = matrices_of(readable_left),
                  .right = matrices_of(readable_right),
                  .result = matrices_of(result),
                  .bias = is_bias ? matrices_of(added) : Matrices(),
                  .accumulates = accumulates};
  if (is_thin(product)) return false;
  if (accumulates) result.copy_(added);
  product.result.data = result.mutable_data_ptr();
  multiply(product);
  return true;
}

template <std::int64_t Dims>
bool mm(Results& results, const Tensor& left, const Tensor& right) {
  return add_product<Dims>(results, {}, left, right);
}

template <std::int64_t Dims>
bool addmm(Results& results, const Tensor& added, const Tensor& left, const Tensor& right, const at::Scalar& beta,
           const at::Scalar& alpha) {
  return beta.equal(1) && alpha.equal(1) && add_product<Dims>(results, added, left, right);
}

}  // namespace

void add_matmul_kernels() {
  add_override("aten::mm", boxed<mm<2>>);
  add_override("aten::bmm", boxed<mm<3>>);
  add_override("aten::addmm", boxed<addmm<2>>);
  add_override("aten::baddbmm", boxed<addmm<3>>);
}

}  // namespace fulgur::detail
