#include "config/yaml_scalar.h"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>

#include "base/text.h"

namespace fulgur::detail {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

std::optional<Value> number_of(std::string digits) {
  const std::string sign = digits.starts_with('-') ? "-" : "";
  if (digits.find_first_of("+-") == 0) digits.erase(0, 1);
  if (is_one_of(digits, {".inf", ".Inf", ".INF"})) return *parse_number<double>(sign + "inf");
  if (digits.find_first_of("0123456789.") != 0 || digits.starts_with("._")) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with("0x") || digits.starts_with("0o")) {
    if (digits.find('-') != std::string::npos) return std::nullopt;
    return parse_number<std::int64_t>(sign + digits.substr(2), digits[1] == 'x' ? 16 : 8);
  }
  if (const auto whole = parse_number<std::int64_t>(sign + digits)) return *whole;
  return parse_number<double>(sign + digits);
}

}  // namespace

Value plain_yaml_scalar(const std::string& word) {
  if (is_one_of(word, {"", "~", "null", "Null", "NULL"})) return {};
  if (is_one_of(word, {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) return true;
  if (is_one_of(word, {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) return false;
  if (is_one_of(word, {".nan", ".NaN", ".NAN"})) return std::numeric_limits<double>::quiet_NaN();
  return number_of(word).value_or(word);
}

}  // namespace fulgur::detail
