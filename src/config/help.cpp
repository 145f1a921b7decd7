#include "config/help.h"

#include <utility>

#include "base/text.h"
#include "config/json.h"
#include "config/merge.h"
#include "config/yaml.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t width = 100;

std::string paragraph(std::string_view words) {
  std::string lines;
  std::string line;
  for (const std::string_view word : split(words, ' ')) {
    if (!line.empty() && line.size() + word.size() > width) lines += text("     {}\n", std::exchange(line, ""));
    if (!word.empty()) line += text(" {}", word);
  }
  return line.empty() ? lines : lines + text("     {}\n", line);
}

/// On one line, and a class by its name alone.
std::string brief(const Value& value) {
  if (const Value* name = value.find("class_path")) return brief(*name);
  if (value.get_if<Value::Dict>()) return to_json(value);
  const auto* items = value.get_if<Value::List>();
  if (!items) return std::string(trim(to_yaml(value)));
  std::vector<std::string> parts;
  for (const Value& item : *items) parts.push_back(brief(item));
  return '[' + join(parts) + ']';
}

std::string flag_help(const Option& option, const Value& value, const std::string& flag) {
  std::string help = text("  {}  ({}{}; default: {})\n{}", flag, option.type, option.nullable ? ", or null" : "",
                          brief(value), paragraph(option.meaning));
  const Option& item = option.kind == Option::Kind::List ? option.parts.front() : option;
  if (item.kind == Option::Kind::Class) {
    help += paragraph(text("{}.help CLASS describes each of {}.", flag, join(names_of(item))));
  }
  return item.kind == Option::Kind::Struct ? help + flags_help(item, item.initial, flag + '.') : help;
}

}  // namespace

std::string flags_help(const Option& options, const Value& values, const std::string& prefix) {
  std::string help;
  for (const Option& field : options.parts) {
    const Value* set = values.find(field.name);
    const Value& value = set ? *set : field.initial;
    const std::string flag = prefix + field.name;
    if (field.kind != Option::Kind::Struct || field.nullable) {
      help += flag_help(field, value, flag);
    } else if (!field.parts.empty()) {
      if (!field.meaning.empty()) help += text("\n{}\n", field.meaning);
      help += flags_help(field, value, flag + '.');
    }
  }
  return help;
}

std::string class_help(const Option& chosen, std::string_view route) {
  return text("--{} {}\n{}", route, chosen.name, flags_help(chosen, chosen.initial, text("--{}.", route)));
}

}  // namespace fulgur::detail
