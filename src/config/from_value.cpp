#include <fulgur/config/from_value.h>

#include <cmath>

#include "base/messages.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

template <class T>
const T& read_exactly(const Value& value, const std::string& where, std::string_view wanted) {
  const T* content = value.get_if<T>();
  if (!content) fail_to_read(value, where, wanted);
  return *content;
}

}  // namespace

void fail_to_read(const Value& value, const std::string& where, std::string_view wanted) {
  fail("{} is {:.100}, but must be {}.", where, to_json(value), wanted);
}

bool read_bool(const Value& value, const std::string& where) {
  return read_exactly<bool>(value, where, "true or false");
}

std::int64_t read_integer(const Value& value, const std::string& where) {
  if (const auto* real = value.get_if<double>(); real && *real == std::floor(*real) && std::abs(*real) < 0x1p63) {
    return static_cast<std::int64_t>(*real);
  }
  // The keys of a Dict are text, also where they stand for numbers.
  if (const auto* digits = value.get_if<std::string>()) {
    if (const auto number = parse_number<std::int64_t>(*digits)) return *number;
  }
  return read_exactly<std::int64_t>(value, where, "a whole number");
}

double read_number(const Value& value, const std::string& where) {
  if (const auto* whole = value.get_if<std::int64_t>()) return static_cast<double>(*whole);
  return read_exactly<double>(value, where, "a number");
}

const std::string& read_text(const Value& value, const std::string& where) {
  return read_exactly<std::string>(value, where, "text");
}

const Value::Dict& read_dict(const Value& value, const std::string& where) {
  return read_exactly<Value::Dict>(value, where, "a dict");
}

const Value::List& read_list(const Value& value, const std::string& where, std::optional<std::size_t> size) {
  const auto& items = read_exactly<Value::List>(value, where, "a list");
  if (size && items.size() != size) fail_to_read(value, where, text("a list of {}", *size));
  return items;
}

Duration read_duration(const Value& value, const std::string& where) {
  if (const Value* seconds = value.find("seconds")) return std::chrono::duration<double>(read_number(*seconds, where));
  return read_exactly<std::string>(value, where, "a duration");
}

std::int64_t read_choice(const Value& value, const std::string& where, std::span<const std::string_view> names) {
  if (const auto* number = value.get_if<std::int64_t>()) return *number;
  const auto* given = value.get_if<std::string>();
  std::vector<std::string> choices;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index].empty()) continue;
    if (given != nullptr && lowercase(*given) == lowercase(names[index])) return static_cast<std::int64_t>(index);
    choices.emplace_back(names[index]);
  }
  fail_to_read(value, where, "one of " + join(choices));
}

}  // namespace fulgur::detail
