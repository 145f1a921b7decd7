// The types that the kernels take.
#pragma once

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// Whether all that are defined have the type of the first, and that is float32 or bfloat16.
inline bool have_tuned_type(const at::Tensor& first, const std::same_as<at::Tensor> auto&... others) {
  const at::ScalarType type = first.scalar_type();
  return (type == at::kFloat || type == at::kBFloat16) && ((!others.defined() || others.scalar_type() == type) && ...);
}

template <class... Tensors>
bool are_contiguous(const Tensors&... tensors) {
  return ((!tensors.defined() || tensors.is_contiguous()) && ...);
}

/// Calls `code<T>()` with the type of the elements of such a tensor.
decltype(auto) with_type_of(const at::Tensor& tensor, const auto& code) {
  if (tensor.scalar_type() == at::kFloat) return code.template operator()<float>();
  return code.template operator()<at::BFloat16>();
}

/// Both are null for an undefined tensor.
template <class T>
const T* reading(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<const T*>(tensor.const_data_ptr()) : nullptr;
}
template <class T>
T* writing(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.mutable_data_ptr()) : nullptr;
}

}  // namespace fulgur::detail
