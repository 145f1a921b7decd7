// Choosing by a mask, for which LibTorch branches at each element.
#include <ATen/ExpandUtils.h>

#define HWY_TARGET_INCLUDE "kernels/simd/masking.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Below this, a row isn't worth finding its start.
constexpr Index shortest_row = 16;

/// Whether each row of `tensor`, once it is broadcast to `sizes`, is contiguous or one number.
bool has_rows_for(const Tensor& tensor, at::IntArrayRef sizes) {
  return at::is_expandable_to(tensor.sizes(), sizes) &&
         (tensor.dim() == 0 || tensor.size(-1) == 1 || tensor.stride(-1) <= 1);
}

/// The rows of such a tensor.
template <class T>
class BroadcastRows {
 public:
  BroadcastRows(const Tensor& tensor, at::IntArrayRef sizes) : tensor_(tensor.expand(sizes)) {}

  struct Row {
    const T* data;
    bool is_one_number;
  };

  Row operator[](Index row) const {
    const T* data = reading<T>(tensor_);
    for (Index dim = tensor_.dim() - 2; dim >= 0; row /= tensor_.size(dim--))
      data += row % tensor_.size(dim) * tensor_.stride(dim);
    return {data, tensor_.stride(-1) == 0};
  }

 private:
  Tensor tensor_;
};

/// It moves bits, which keeps any NaN as it is.
template <class Bits>
void choose(const Tensor& mask, const Tensor& yes, const Tensor& no, const Tensor& result) {
  const hn::Rebind<Bits, decltype(floats)> bits;
  const hn::Rebind<std::uint8_t, decltype(floats)> bytes;
  const BroadcastRows<std::uint8_t> masks(mask, result.sizes());
  const BroadcastRows<Bits> if_set(yes, result.sizes());
  const BroadcastRows<Bits> otherwise(no, result.sizes());
  const Index length = result.size(-1);
  for_rows(result.numel() / length, length, [&, output = writing<Bits>(result)](Index row) {
    for_vectors(0, length, [&, flags = masks[row], one = if_set[row], other = otherwise[row]](Index i, auto part) {
      const auto get = [&](auto tag, const auto& from) FULGUR_INLINE {
        return from.is_one_number ? hn::Set(tag, *from.data) : load_as(tag, from.data + i, part);
      };
      const auto is_set = hn::PromoteTo(bits, get(bytes, flags)) != hn::Zero(bits);
      store_as(bits, hn::IfThenElse(is_set, get(bits, one), get(bits, other)), output + row * length + i, part);
    });
  });
}

bool choose_into(const Tensor& result, const Tensor& mask, const Tensor& yes, const Tensor& no) {
  const at::IntArrayRef sizes = result.sizes();
  if (mask.scalar_type() != at::kBool || !have_tuned_type(yes, no) || sizes.empty() || sizes.back() < shortest_row ||
      !has_rows_for(mask, sizes) || !has_rows_for(yes, sizes) || !has_rows_for(no, sizes))
    return false;
  (result.element_size() == 4 ? choose<std::uint32_t> : choose<std::uint16_t>)(mask, yes, no, result);
  return true;
}

bool masked_fill(Results& results, const Tensor& x, const Tensor& mask, const at::Scalar& value) {
  if (!have_tuned_type(x) || !x.is_contiguous() || x.is_alias_of(mask) || value.isComplex()) return false;
  // `scalar_tensor` would take a value that is out of range.
  if (!choose_into(x, mask, at::full({}, value, x.options()), x)) return false;
  results.add_ready(x);
  return true;
}

// The result is laid out as its inputs are, so those have to be contiguous.
bool where(Results& results, const Tensor& mask, const Tensor& yes, const Tensor& no) {
  const Tensor& largest = std::max(
      {std::cref(mask), std::cref(yes), std::cref(no)},
      [](const Tensor& a, const Tensor& b) { return std::pair(a.numel(), a.dim()) < std::pair(b.numel(), b.dim()); });
  if (!have_tuned_type(yes, no) || !are_contiguous(mask, yes, no)) return false;
  const Tensor result = results.add(largest.sizes(), yes.scalar_type());
  return results.fit() && choose_into(result, mask, yes, no);
}

}  // namespace

void add_masking() {
  add_override("aten::masked_fill_.Scalar", boxed<masked_fill>);
  add_override("aten::where.self", boxed<where>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
