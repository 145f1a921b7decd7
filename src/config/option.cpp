#include <fulgur/config/option.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "base/messages.h"
#include "config/json.h"
#include "config/merge.h"

namespace fulgur::detail {
namespace {

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::vector<std::string> spelled(std::span<const std::string_view> names) {
  std::vector<std::string> words;
  for (const std::string_view name : names) {
    if (!name.empty()) words.push_back(snake_case(name));
  }
  return words;
}

/// `DD:HH:MM:SS`, or a `timedelta` as Python prints it: `0:30:00`, `2 days, 0:30:00`.
std::optional<double> clock_seconds(std::string_view written) {
  std::string clock(trim(written));
  for (const std::string_view days : {" days, ", " day, "}) {
    if (const std::size_t place = clock.find(days); place != std::string::npos) clock.replace(place, days.size(), ":");
  }
  constexpr std::array units{86'400.0, 3'600.0, 60.0, 1.0};
  const std::vector<std::string_view> fields = split(clock, ':');
  if (fields.size() != 3 && fields.size() != 4) return std::nullopt;
  double seconds = 0;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto count = parse_number<double>(fields[i], std::chars_format::fixed);
    if (!count || *count < 0) return std::nullopt;
    seconds += *count * units.at(units.size() - fields.size() + i);
  }
  return seconds;
}

double unit_seconds(const Value::Dict& counts, const std::string& where) {
  constexpr std::array<std::string_view, 7> names{"weeks",   "days",         "hours",       "minutes",
                                                  "seconds", "milliseconds", "microseconds"};
  constexpr std::array units{604'800.0, 86'400.0, 3'600.0, 60.0, 1.0, 1e-3, 1e-6};
  double seconds = 0;
  for (const auto& [unit, count] : counts) {
    const double length = units.at(read_name(unit, where + "'s unit", names));
    seconds += length * read_number(count, text("{}.{}", where, unit));
  }
  return seconds;
}

}  // namespace

void explain(Option& options, std::string_view meanings, std::string_view owner) {
  for (const std::string_view line : split(meanings, '\n')) {
    if (trim(line).empty()) continue;
    const std::size_t colon = line.find(':');
    const std::string_view name = trim(line.substr(0, colon));
    const auto field = std::ranges::find(options.parts, name, &Option::name);
    require(colon != std::string_view::npos && field != options.parts.end(),
            R"({}: {:?} is not an option. Write one "name: meaning" a line.{})", owner, name,
            did_you_mean(name, names_of(options)));
    field->meaning = trim(line.substr(colon + 1));
  }
}

std::size_t read_name(const Value& value, const std::string& where, std::span<const std::string_view> names) {
  // To YAML, the names On and Off are bools.
  const auto* flag = value.get_if<bool>();
  const auto* word = value.get_if<std::string>();
  std::string given = word ? *word : "";
  if (flag) given = *flag ? "on" : "off";
  const std::string letters = letters_of(given);
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (!names[index].empty() && letters_of(names[index]) == letters) return index;
  }
  fail("{} is {:.100}, but must be one of {}.{}", where, to_json(value), join(spelled(names)),
       word ? did_you_mean(*word, spelled(names)) : "");
}

std::string snake_case(std::string_view name) {
  std::string words;
  bool after_small = false;
  for (const unsigned char letter : name) {
    const bool is_capital = std::isupper(letter) != 0;
    if (is_capital && after_small) words += '_';
    after_small = std::islower(letter) != 0;
    words += static_cast<char>(std::tolower(letter));
  }
  return words;
}

std::string list_names(std::span<const std::string_view> names) { return join(spelled(names), " | "); }

Duration Notation<Duration>::read(const Value& value, const std::string& where) {
  std::optional<double> seconds;
  if (const auto* counts = value.get_if<Value::Dict>()) seconds = unit_seconds(*counts, where);
  if (const auto* clock = value.get_if<std::string>()) seconds = clock_seconds(*clock);
  if (!seconds || !std::isfinite(*seconds)) {
    fail_to_read(value, where, R"(a duration, such as "00:12:00:00" or {hours: 12})");
  }
  return std::chrono::duration<double>(*seconds);
}

Value Notation<Duration>::write(const Duration& duration) {
  const double seconds = duration.seconds();
  if (seconds < 0 || seconds > 1e12 || seconds != std::floor(seconds)) return to_value(duration);
  const auto whole = static_cast<std::int64_t>(seconds);
  return text("{:02}:{:02}:{:02}:{:02}", whole / 86'400, whole / 3'600 % 24, whole / 60 % 60, whole % 60);
}

std::filesystem::path Notation<std::filesystem::path>::read(const Value& value, const std::string& where) {
  // No shell has seen a path in a file, or one after an equals sign.
  const std::string& path = read_text(value, where);
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home ? home + path.substr(1) : path;
}

Option scalar_option(Value initial, std::string type, Option::Check check) {
  const Option::Kind kind = type == "text" || type == "path" ? Option::Kind::Text : Option::Kind::Scalar;
  return {.check = check, .initial = std::move(initial), .kind = kind, .type = std::move(type)};
}

Option nullable_option(Option content, bool is_set) {
  content.nullable = true;
  if (!is_set) content.initial = {};
  return content;
}

Option list_option(Option item, Value::List items) {
  Option list{.initial = std::move(items), .kind = Option::Kind::List, .type = "list of " + item.type};
  list.parts.push_back(std::move(item));
  return list;
}

Option dict_option(Option::Check check_key, Option item, Value::Dict items) {
  Option dict{
      .check = check_key, .initial = std::move(items), .kind = Option::Kind::Dict, .type = "dict of " + item.type};
  dict.parts.push_back(std::move(item));
  return dict;
}

Option tuple_option(std::vector<Option> members) {
  Value::List items;
  std::vector<std::string> types;
  for (const Option& member : members) {
    items.push_back(member.initial);
    types.push_back(member.type);
  }
  return {.initial = items, .kind = Option::Kind::Tuple, .parts = std::move(members), .type = '[' + join(types) + ']'};
}

Option struct_option() { return {.initial = Value::Dict(), .kind = Option::Kind::Struct, .type = "options"}; }

void add_field(Option& options, std::string_view name, Option field) {
  field.name = name;
  entry(options.initial, name) = field.initial;
  const auto known = std::ranges::find(options.parts, name, &Option::name);
  (known == options.parts.end() ? options.parts.emplace_back() : *known) = std::move(field);
}

}  // namespace fulgur::detail
