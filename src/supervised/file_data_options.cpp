#include <fulgur/supervised/file_data_options.h>

#include "base/text.h"
#include "config/json.h"
#include "config/yaml_reader.h"

namespace fulgur {

PathOrShare::PathOrShare(double share) : path(detail::text("{}", share)) {}

std::optional<double> PathOrShare::share() const {
  const std::optional<double> number = detail::parse_number<double>(native());
  return number && *number > 0 && *number < 1 ? number : std::nullopt;
}

namespace detail {
namespace {

bool is_in_brackets(std::string_view name) { return name.starts_with('[') && name.ends_with(']'); }

}  // namespace

NameList Notation<NameList>::read(const Value& value, const std::string& where) {
  // A flag's value arrives as it was typed.
  const auto* typed = value.get_if<std::string>();
  if (typed != nullptr && !is_in_brackets(*typed)) return *typed;
  const Value list = typed != nullptr ? parse_yaml(*typed, where).value : value;
  if (!list.get_if<Value::List>()) fail_to_read(value, where, "a name, or a list of names");
  std::vector<std::string> names;
  for (const Value& item : read_list(list, where))
    names.push_back(item.get_if<std::int64_t>() ? to_json(item) : read_text(item, "a name in " + where));
  return names;
}

Value Notation<NameList>::write(const NameList& names) {
  if (names.empty()) return "";
  return names.size() == 1 && !is_in_brackets(names.front()) ? Value(names.front()) : to_value(names);
}

PathOrShare Notation<PathOrShare>::read(const Value& value, const std::string& where) {
  if (value.is_null()) return {};
  if (const auto* share = value.get_if<double>()) return *share;
  return Notation<std::filesystem::path>::read(value, where);
}

Value Notation<PathOrShare>::write(const PathOrShare& data) {
  return data.share() ? Value(*data.share()) : Value(data.string());
}

}  // namespace detail
}  // namespace fulgur
