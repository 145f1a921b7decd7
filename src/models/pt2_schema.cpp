#include "models/pt2_schema.h"

#include <limits>
#include <map>

#include <fulgur/config/from_value.h>

#include "base/messages.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

constexpr const char* in_program = "a part of its program";

[[noreturn]] void refuse_number(std::int64_t number, std::string_view what) {
  fail("it has a {} that can't run here, number {} in PyTorch's schema. Export without it.", what, number);
}

template <class Enum>
Enum look_up(const std::map<std::int64_t, Enum>& known, std::int64_t number, std::string_view what) {
  const auto found = known.find(number);
  if (found == known.end()) refuse_number(number, what);
  return found->second;
}

}  // namespace

bool Pt2Json::has(std::string_view key) const { return value_->find(key) != nullptr && !value_->find(key)->is_null(); }

Pt2Json Pt2Json::operator[](std::string_view key) const {
  const Value* field = value_->find(key);
  require(field != nullptr, "a part of its program lacks the field {:?}. Export it again.", key);
  return Pt2Json(*field);
}

std::vector<Pt2Json> Pt2Json::items() const {
  const Value::List& list = read_list(*value_, in_program);
  return {list.begin(), list.end()};
}

std::vector<Pt2Json::Entry> Pt2Json::entries() const {
  std::vector<Entry> all;
  for (const auto& [key, value] : read_dict(*value_, in_program)) all.emplace_back(key, value);
  return all;
}

Pt2Json::Entry Pt2Json::choice() const {
  const Value::Dict& fields = read_dict(*value_, in_program);
  require(fields.size() == 1, "a union in its program has {} fields. Export it again.", fields.size());
  return {fields.front().first, Pt2Json(fields.front().second)};
}

bool Pt2Json::flag() const { return read_bool(*value_, in_program); }
std::int64_t Pt2Json::integer() const { return read_integer(*value_, in_program); }
const std::string& Pt2Json::string() const { return read_text(*value_, in_program); }

double Pt2Json::number() const {
  if (*value_ == "Infinity") return std::numeric_limits<double>::infinity();
  if (*value_ == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (*value_ == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return read_number(*value_, in_program);
}

at::ScalarType Pt2Json::dtype() const {
  if (const auto known = dtype_from_pt2(integer())) return *known;
  refuse_number(integer(), "type of element");
}

at::Device Pt2Json::device() const { return {(*this)["type"].string()}; }

at::Layout Pt2Json::layout() const {
  return look_up<at::Layout>({{1, at::kSparse}, {2, at::kSparseCsr}, {3, at::kSparseCsc}, {7, at::kStrided}}, integer(),
                             "layout");
}

at::MemoryFormat Pt2Json::memory_format() const {
  using enum at::MemoryFormat;
  return look_up<at::MemoryFormat>({{1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}}, integer(),
                                   "memory format");
}

std::vector<std::int64_t> Pt2Json::sizes() const {
  std::vector<std::int64_t> numbers;
  for (const Pt2Json& size : items()) numbers.push_back(size["as_int"].integer());
  return numbers;
}

}  // namespace fulgur::detail
