#include "loggers/mlflow_params.h"

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "loggers/keys.h"

namespace fulgur::detail {
namespace {

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = text("{}", number);
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

/// Characters beyond ASCII stay as they are, though Python escapes the invisible ones.
std::string string_repr(const std::string& content) {
  const bool has_only_single = content.find('\'') != std::string::npos && content.find('"') == std::string::npos;
  const char quote = has_only_single ? '"' : '\'';
  std::string repr(1, quote);
  for (const char letter : as_utf8(content)) {
    if (letter == quote || letter == '\\') {
      repr += {'\\', letter};
    } else if (const std::size_t place = std::string_view("\n\r\t").find(letter); place != std::string_view::npos) {
      repr += {'\\', "nrt"[place]};
    } else if (const auto code = static_cast<unsigned char>(letter); code < 0x20 || code == 0x7f) {
      repr += text("\\x{:02x}", code);
    } else {
      repr += letter;
    }
  }
  return repr + quote;
}

std::string python_repr(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag ? "True" : "False";
  if (const auto* whole = value.get_if<std::int64_t>()) return std::to_string(*whole);
  if (const auto* number = value.get_if<double>()) return float_repr(*number);
  if (const auto* string = value.get_if<std::string>()) return string_repr(*string);
  std::vector<std::string> parts;
  if (const auto* items = value.get_if<Value::List>()) {
    for (const Value& item : *items) parts.push_back(python_repr(item));
    return text("[{}]", join(parts));
  }
  if (const auto* entries = value.get_if<Value::Dict>()) {
    for (const auto& [key, item] : *entries) parts.push_back(text("{}: {}", string_repr(key), python_repr(item)));
    return text("{{{}}}", join(parts));
  }
  return "None";
}

}  // namespace

std::vector<std::pair<std::string, std::string>> mlflow_params(const Value::Dict& hparams) {
  const auto is_dict = [](const Value& item) { return item.get_if<Value::Dict>() != nullptr; };
  std::vector<std::pair<std::string, std::string>> params;
  for (const auto& [key, value] : flattened(hparams)) {
    const auto* items = value.get_if<Value::List>();
    if (!items || items->empty() || !std::ranges::all_of(*items, is_dict)) {
      const auto* string = value.get_if<std::string>();
      params.emplace_back(key, string ? as_utf8(*string) : python_repr(value));
      continue;
    }
    Value::Dict numbered;
    for (const Value& item : *items) numbered.emplace_back(text("{}/{}", key, numbered.size()), item);
    std::ranges::move(mlflow_params(numbered), std::back_inserter(params));
  }
  return params;
}

}  // namespace fulgur::detail
