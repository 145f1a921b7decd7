#include "config/json.h"

#include <nlohmann/json.hpp>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

using Json = nlohmann::json;

/// Checked beforehand, because the parser would allocate for each open bracket first.
void check_depth(std::string_view text, int max_depth) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && (text[i] == '[' || text[i] == '{')) {
      require(++depth <= max_depth, "its JSON nests deeper than {} levels.", max_depth);
    } else if (!in_string && (text[i] == ']' || text[i] == '}')) {
      --depth;
    }
  }
}

Value value_of(const Json& json) {
  if (json.is_object()) {
    Value::Dict entries;
    for (const auto& [key, item] : json.items()) entries.emplace_back(key, value_of(item));
    return entries;
  }
  if (json.is_array()) {
    Value::List items;
    for (const Json& item : json) items.push_back(value_of(item));
    return items;
  }
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  return json.is_number() ? Value(json.get<double>()) : Value();
}

Json json_of(const Value& value) {
  if (const auto* entries = value.get_if<Value::Dict>()) {
    Json object = Json::object();
    for (const auto& [key, item] : *entries) object[key] = json_of(item);
    return object;
  }
  if (const auto* items = value.get_if<Value::List>()) {
    Json array = Json::array();
    for (const Value& item : *items) array.push_back(json_of(item));
    return array;
  }
  if (const auto* string = value.get_if<std::string>()) return *string;
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* whole = value.get_if<std::int64_t>()) return *whole;
  return value.is_null() ? Json() : Json(*value.get_if<double>());
}

}  // namespace

Value parse_json(std::string_view text, int max_depth) {
  check_depth(text, max_depth);
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(!json.is_discarded(), "its JSON is damaged.");
  return value_of(json);
}

std::string to_json(const Value& value, int indent) {
  return json_of(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace fulgur::detail
