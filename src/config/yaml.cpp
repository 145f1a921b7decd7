#include "config/yaml.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <yaml-cpp/emitter.h>

#include "base/text.h"

namespace fulgur::detail {
namespace {

/// Whether `word` is still a string when written without quotes; "no", "1e3" and "2024-01-01" are not.
bool needs_no_quotes(std::string word) {
  constexpr std::array<std::string_view, 9> reserved{"false", "n", "no", "null", "off", "on", "true", "y", "yes"};
  word = lowercase(word);
  return word.find_first_of("abcdefghijklmnopqrstuvwxyz") == 0 &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-./") == std::string::npos &&
         std::ranges::find(reserved, word) == reserved.end();
}

void emit_string(YAML::Emitter& out, const std::string& string) {
  if (!needs_no_quotes(string)) out << YAML::DoubleQuoted;
  out << string;
}

std::string yaml_float(double number) {
  if (std::isnan(number)) return ".nan";
  if (std::isinf(number)) return number > 0 ? ".inf" : "-.inf";
  return decimal(number);
}

void emit(YAML::Emitter& out, const Value& value) {
  if (const auto* entries = value.get_if<Value::Dict>()) {
    out << (entries->empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const auto& [key, entry] : *entries) {
      emit_string(out, key);
      emit(out, entry);
    }
    out << YAML::EndMap;
  } else if (const auto* items = value.get_if<Value::List>()) {
    out << (items->empty() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const Value& item : *items) emit(out, item);
    out << YAML::EndSeq;
  } else if (const auto* string = value.get_if<std::string>()) {
    emit_string(out, *string);
  } else if (const auto* number = value.get_if<double>()) {
    out << yaml_float(*number);
  } else if (const auto* integer = value.get_if<std::int64_t>()) {
    out << text("{}", *integer);  // The emitter's own numbers follow the program's locale.
  } else if (const auto* flag = value.get_if<bool>()) {
    out << *flag;
  } else {
    out << YAML::LowerNull << YAML::Null;
  }
}

}  // namespace

std::string to_yaml(const Value& value) {
  YAML::Emitter out;
  emit(out, value);
  return std::string(out.c_str(), out.size()) + '\n';
}

}  // namespace fulgur::detail
