#include "state/dtypes.h"

#include <algorithm>
#include <array>

namespace fulgur::detail {
namespace {

struct Names {
  at::ScalarType dtype;
  std::string_view storage;
  std::string_view safetensors;
  std::int64_t pt2;
};

constexpr auto table = std::to_array<Names>({
    {at::kBool, "BoolStorage", "BOOL", 12},
    {at::kByte, "ByteStorage", "U8", 1},
    {at::kChar, "CharStorage", "I8", 2},
    {at::kShort, "ShortStorage", "I16", 3},
    {at::kInt, "IntStorage", "I32", 4},
    {at::kLong, "LongStorage", "I64", 5},
    {at::kUInt16, "", "U16", 28},
    {at::kUInt32, "", "U32", 34},
    {at::kUInt64, "", "U64", 35},
    {at::kHalf, "HalfStorage", "F16", 6},
    {at::kBFloat16, "BFloat16Storage", "BF16", 13},
    {at::kFloat, "FloatStorage", "F32", 7},
    {at::kDouble, "DoubleStorage", "F64", 8},
    {at::kComplexHalf, "", "", 9},
    {at::kComplexFloat, "ComplexFloatStorage", "C64", 10},
    {at::kComplexDouble, "ComplexDoubleStorage", "", 11},
    {at::kFloat8_e4m3fn, "", "F8_E4M3", 29},
    {at::kFloat8_e4m3fnuz, "", "F8_E4M3FNUZ", 31},
    {at::kFloat8_e5m2, "", "F8_E5M2", 30},
    {at::kFloat8_e5m2fnuz, "", "F8_E5M2FNUZ", 32},
    {at::kFloat8_e8m0fnu, "", "F8_E8M0", 33},
});

std::optional<std::string_view> name_of(at::ScalarType dtype, std::string_view Names::* column) {
  const auto* row = std::ranges::find(table, dtype, &Names::dtype);
  return row == table.end() || (row->*column).empty() ? std::nullopt : std::optional(row->*column);
}

template <class Name>
std::optional<at::ScalarType> dtype_of(Name name, Name Names::* column) {
  const auto* row = std::ranges::find(table, name, column);
  return row == table.end() || name == Name() ? std::nullopt : std::optional(row->dtype);
}

}  // namespace

std::string python_name(at::ScalarType dtype) { return std::string(c10::getDtypeNames(dtype).first); }

std::optional<at::ScalarType> dtype_from_python(const std::string& name) {
  const auto& known = c10::getStringToDtypeMap();
  const auto found = known.find(name);
  return found == known.end() || c10::isQIntType(found->second) ? std::nullopt : std::optional(found->second);
}

std::optional<std::string_view> storage_class(at::ScalarType dtype) { return name_of(dtype, &Names::storage); }
std::optional<at::ScalarType> dtype_from_storage_class(std::string_view name) {
  return dtype_of(name, &Names::storage);
}
std::optional<std::string_view> safetensors_name(at::ScalarType dtype) { return name_of(dtype, &Names::safetensors); }
std::optional<at::ScalarType> dtype_from_safetensors(std::string_view name) {
  return dtype_of(name, &Names::safetensors);
}
std::optional<at::ScalarType> dtype_from_pt2(std::int64_t number) { return dtype_of(number, &Names::pt2); }
std::int64_t pt2_number(at::ScalarType dtype) {
  const auto* row = std::ranges::find(table, dtype, &Names::dtype);
  return row == table.end() ? 0 : row->pt2;
}

}  // namespace fulgur::detail
