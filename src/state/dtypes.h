#pragma once

// What each file format calls a type of element. Lookups by name give nothing for unknown names.

#include <optional>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// "float32", as in `torch.float32`.
std::string python_name(at::ScalarType dtype);
std::optional<at::ScalarType> dtype_from_python(const std::string& name);

/// "FloatStorage". Types that came after these classes have none, and are saved in an untyped storage.
std::optional<std::string_view> storage_class(at::ScalarType dtype);
std::optional<at::ScalarType> dtype_from_storage_class(std::string_view name);

/// "F32".
std::optional<std::string_view> safetensors_name(at::ScalarType dtype);
std::optional<at::ScalarType> dtype_from_safetensors(std::string_view name);

/// By its number in the schema of `torch.export`.
std::optional<at::ScalarType> dtype_from_pt2(std::int64_t number);
std::int64_t pt2_number(at::ScalarType dtype);

/// The memory of a CPU tensor whose elements leave no gaps.
inline std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace fulgur::detail
