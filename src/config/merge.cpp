#include "config/merge.h"

#include <algorithm>
#include <array>

#include "base/messages.h"
#include "base/terminal.h"
#include "config/interpolation.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

using Kind = Option::Kind;

/// The list or dict that `value` is, or now becomes.
template <class Content>
Content& content_of(Value& value) {
  if (!value.get_if<Content>()) value = Content();
  return const_cast<Content&>(*value.get_if<Content>());
}

/// A value in a layer.
struct Given {
  const Layer& layer;
  const Value& value;
  std::string path{};

  Given child(std::string_view key, const Value& part) const {
    return {layer, part, path.empty() ? std::string(key) : text("{}.{}", path, key)};
  }

  std::string where() const { return layer.place_of(path); }
  bool is_null() const { return value.is_null() && layer.typed != ""; }
};

void merge(const Option& option, Value& current, const Given& given);
void assign(const Option& option, Value& current, std::string_view route, const Given& given);

std::string class_name(const std::string& class_path) { return class_path.substr(class_path.find_last_of(".:") + 1); }

bool has_class_keys(const Value& value) {
  return value.find("class_path") != nullptr || value.find("init_args") != nullptr;
}

bool is_number(const Value& value) {
  return value.get_if<double>() != nullptr || value.get_if<std::int64_t>() != nullptr;
}

bool equivalent(const Value& left, const Value& right) {
  return is_number(left) && is_number(right) ? read_number(left, "") == read_number(right, "") : left == right;
}

/// Returns if the struct lacks `name`, but knows that `given` asks for nothing.
void pass_over(const Option& options, std::string_view name, const Given& given) {
  if (std::ranges::count(options.ignored, name) > 0) return;
  const Value* harmless = nullptr;
  for (const auto& [lacking, value] : options.lacking) {
    if (lacking != name) continue;
    if (given.is_null() || equivalent(value, given.value)) return;
    harmless = &value;
  }
  if (harmless) {
    fail("{} is {:.100}, but a config of Fulgur can't set {}. Remove it, or leave it at {}.", given.where(),
         given.layer.typed ? printable(*given.layer.typed) : to_json(given.value), name, to_json(*harmless));
  }
  std::string hint = did_you_mean(name, names_of(options));
  for (const Option& section : options.parts) {
    if (section.kind == Kind::Struct && find_part(section, name)) {
      hint = text(R"( Did you mean "{}.{}"?)", section.name, name);
    }
  }
  fail("{} is not an option{}.{}", given.where(), options.type == "class" ? " of " + options.name : "",
       hint.empty() ? " --help lists those that there are." : hint);
}

Value initial_fields(const Option& options) {
  Value::Dict fields;
  for (const Option& field : options.parts) fields.emplace_back(field.name, field.initial);
  return fields;
}

/// Naming the same class again keeps its arguments.
void choose_class(const Option& classes, Value& current, const Given& given) {
  const Option& chosen = find_class(classes, read_text(given.value, given.where()), given.where());
  if (const Value* earlier = current.find("class_path"); earlier != nullptr && *earlier == chosen.name) return;
  current = Value::Dict{{"class_path", chosen.name}, {"init_args", chosen.initial}};
}

void merge_class(const Option& classes, Value& current, const Given& given) {
  if (given.value.get_if<std::string>()) return choose_class(classes, current, given);
  const auto* entries = given.value.get_if<Value::Dict>();
  if (!entries) fail_to_read(given.value, given.where(), "a class's name, or a dict with class_path and init_args");
  if (const Value* path = given.value.find("class_path"))
    choose_class(classes, current, given.child("class_path", *path));
  require(!current.is_null(), "{} has no class_path. Name one of {}.", given.where(), join(names_of(classes)));
  const std::vector<std::string> keys{"class_path", "init_args"};
  // Where a program has fixed the class, LightningCLI has its arguments directly below it.
  const bool is_flat = !has_class_keys(given.value);
  for (const auto& [key, value] : *entries) {
    const Given part = given.child(key, value);
    if (key == "class_path") continue;
    const std::string route = key == "dict_kwargs" ? "init_args" : key;
    require(is_flat || route == "init_args" || route.starts_with("init_args."),
            "{} is neither class_path nor init_args.{}", part.where(),
            did_you_mean(key, keys).empty() ? " Put it under init_args." : did_you_mean(key, keys));
    assign(classes, current, route, part);
  }
}

void append(const Option& list, Value& current, const Given& given) {
  auto& items = content_of<Value::List>(current);
  const auto add = [&](const Given& item) {
    const Option& option = list.parts.front();
    merge(option, items.emplace_back(option.initial), item);
  };
  const auto* several = given.value.get_if<Value::List>();
  if (!several) return add(given);
  for (std::size_t i = 0; i < several->size(); ++i) add(given.child(std::to_string(i), (*several)[i]));
}

void merge_list(const Option& list, Value& current, const Given& given) {
  // The Trainer's `logger` is a list, or else a switch for the default one.
  if (list.initial.get_if<bool>() && given.value.get_if<bool>()) {
    current = given.value;
    return;
  }
  // One value is a list of one, but 32,32 is no number.
  const Kind kind = list.parts.front().kind;
  const auto* word = given.value.get_if<std::string>();
  const bool lacks_brackets = kind == Kind::Scalar && word != nullptr && word->find(',') != std::string::npos;
  if (kind != Kind::Class && (given.value.is_null() || lacks_brackets))
    fail_to_read(given.value, given.where(), "a list, in brackets");
  // Arguments without a class are for the one that an earlier file has named.
  const auto* earlier = kind == Kind::Class ? current.get_if<Value::List>() : nullptr;
  if (earlier && earlier->size() == 1 && given.value.get_if<Value::Dict>() && !given.value.find("class_path")) {
    return merge(list.parts.front(), content_of<Value::List>(current).front(), given);
  }
  current = Value::List();
  append(list, current, given);
}

Value checked_scalar(const Option& option, const Given& given) {
  if (given.value == option.initial && !given.value.is_null()) return given.value;
  const auto* word = given.value.get_if<std::string>();
  if (word ? find_part(option, class_name(*word)) != nullptr : !option.parts.empty() && has_class_keys(given.value)) {
    Value chosen;
    merge_class({.kind = Kind::Class, .parts = option.parts}, chosen, given);
    return option.check(chosen, given.where());
  }
  // Tools that write YAML often put numbers in quotes.
  const Value unquoted = word && option.check != check_scalar<Value> ? plain_yaml_scalar(*word) : Value();
  return option.check(is_number(unquoted) ? unquoted : given.value, given.where());
}

Value checked_text(const Option& option, const Given& given) {
  // A name such as 007 or no is text, whatever it would be to YAML.
  const auto spelling = given.layer.document.spellings.find(given.path);
  if (spelling != given.layer.document.spellings.end()) return option.check(spelling->second, given.where());
  if (!given.layer.typed || given.is_null()) return option.check(given.value, given.where());
  require(is_utf8(*given.layer.typed), "{} is not UTF-8, and a config couldn't hold it. Use another name.",
          given.layer.origin);
  return option.check(*given.layer.typed, given.where());
}

void merge_entry(const Option& dict, Value& current, const std::string& key, const Given& given) {
  dict.check(key, given.where() + "'s key");
  if (current.is_null()) current = dict.parts.front().initial;
  merge(dict.parts.front(), current, given);
}

void merge(const Option& option, Value& current, const Given& given) {
  if (given.is_null() && (option.nullable || option.kind == Kind::Struct)) {
    if (option.nullable) current = {};
    return;
  }
  switch (option.kind) {
    case Kind::Scalar:
      current = checked_scalar(option, given);
      return;
    case Kind::Text:
      current = checked_text(option, given);
      return;
    case Kind::Struct:
      if (current.is_null()) current = initial_fields(option);
      for (const auto& [key, value] : read_dict(given.value, given.where())) {
        require(!key.empty(), "{} has an empty key. Remove it.", given.where());
        assign(option, current, key, given.child(key, value));
      }
      return;
    case Kind::Tuple: {
      const Value::List& items = read_list(given.value, given.where(), option.parts.size());
      Value::List members;
      for (const Option& member : option.parts) {
        const Given item = given.child(std::to_string(members.size()), items[members.size()]);
        merge(member, members.emplace_back(member.initial), item);
      }
      current = std::move(members);
      return;
    }
    case Kind::List:
      return merge_list(option, current, given);
    case Kind::Dict: {
      Value::Dict entries;
      for (const auto& [key, value] : read_dict(given.value, given.where())) {
        merge_entry(option, entries.emplace_back(key, Value()).second, key, given.child(key, value));
      }
      current = std::move(entries);
      return;
    }
    case Kind::Class:
      return merge_class(option, current, given);
  }
}

/// The end of a route. Only here is it known whether a flag's `{epoch}-{step}` is text or YAML.
void arrive(const Option& option, Value& current, bool appends, const Given& given) {
  require(!appends || option.kind == Kind::List, "{} is not a list, so nothing can be appended. Leave out the +.",
          given.where());
  const auto& typed = given.layer.typed;
  const auto apply = appends ? append : merge;
  const bool is_yaml = typed && (typed->starts_with('[') || typed->starts_with('{'));
  if (!is_yaml || option.kind == Kind::Text) return apply(option, current, given);
  const Layer parsed{.document = parse_yaml(*typed, given.layer.origin), .origin = given.layer.origin};
  apply(option, current, {parsed, parsed.document.value});
}

void assign_field(const Option& options, Value& current, std::string_view name, std::string_view rest,
                  const Given& given) {
  const Option* field = find_part(options, name);
  // The program has fixed the classes of the model and the data.
  const bool has_own_class = field == nullptr && !options.class_name.empty();
  if (has_own_class && name == "class_path") {
    return require(class_name(read_text(given.value, given.where())) == options.class_name,
                   "{} is {:.200}, but this program has a {} there. Name that, or remove class_path.", given.where(),
                   to_json(given.value), options.class_name);
  }
  // Lightning passes both on as arguments.
  if (has_own_class && (name == "init_args" || name == "dict_kwargs")) return assign(options, current, rest, given);
  if (!field) return pass_over(options, name, given);
  if (current.is_null()) current = initial_fields(options);
  if (rest.empty() && given.is_null() && options.nulls_reset && !field->nullable) {
    entry(current, name) = field->initial;
  } else {
    assign(*field, entry(current, name), rest, given);
  }
}

void assign(const Option& option, Value& current, std::string_view route, const Given& given) {
  if (route.empty() || route == "+") return arrive(option, current, route == "+", given);
  const std::size_t end = std::min(route.find('.'), route.size() - (route.ends_with('+') ? 1 : 0));
  const std::string_view head = route.substr(0, end);
  const std::string_view rest = route.substr(route.substr(end).starts_with('.') ? end + 1 : end);
  if (option.kind == Kind::Struct) return assign_field(option, current, head, rest, given);
  if (option.kind == Kind::Dict) return merge_entry(option, entry(current, route), std::string(route), given);
  if (option.kind == Kind::List) {
    const auto* items = current.get_if<Value::List>();
    require(items != nullptr && !items->empty(),
            "{} is for the last item of a list that has none. Add one first, with +=.", given.where());
    return assign(option.parts.front(), content_of<Value::List>(current).back(), route, given);
  }
  require(option.kind == Kind::Class, "{} is not an option, since {} has none within it. Remove {:?}.", given.where(),
          option.name, route);
  if (route == "class_path") return choose_class(option, current, given);
  require(!current.is_null(), "{} is for a class, but none is chosen yet. Name one of {} first.", given.where(),
          join(names_of(option)));
  const Option& chosen = *find_part(option, read_text(*current.find("class_path"), ""));
  assign(chosen, entry(current, "init_args"), head == "init_args" ? rest : route, given);
}

void apply_file(const Option& root, Value& config, const Given& file, std::span<const std::string> sections,
                std::string_view chosen) {
  if (file.is_null()) return;
  const auto* entries = file.value.get_if<Value::Dict>();
  if (!entries) fail_to_read(file.value, file.where(), R"(a dict, with lines such as "key: value")");
  for (const auto& [key, value] : *entries) {
    if (std::ranges::count(sections, key) == 0) assign(root, config, key, file.child(key, value));
  }
  for (const std::string& section : sections) {
    // The others are checked too, so that a mistake in the test's options doesn't wait for the end of the fit.
    Value unused = config;
    const Value* own = file.value.find(section);
    if (own) merge(root, section == chosen ? config : unused, file.child(section, *own));
  }
}

}  // namespace

std::string Layer::place_of(const std::string& path) const {
  const std::string key = printable(text("{:.200}", path));
  const std::string name = printable(origin);
  if (name.starts_with("--")) return path.empty() ? name : text("{}.{}", name, key);
  const auto line = document.lines.find(path);
  const std::string place = line == document.lines.end() ? name : text("{}:{}", name, line->second);
  return text("{}: {}", place, path.empty() ? "the config" : key);
}

Value resolve(const Option& root, std::span<const Layer> layers, std::span<const std::string> sections,
              std::string_view chosen) {
  Value config = root.initial;
  for (const Layer& layer : interpolated(layers, root.initial, chosen)) {
    if (layer.typed) {
      assign(root, config, layer.route, {layer, plain_yaml_scalar(*layer.typed)});
    } else if (layer.route.empty()) {
      apply_file(root, config, {layer, layer.document.value}, sections, chosen);
    } else {
      assign(root, config, layer.route, {layer, layer.document.value});
    }
  }
  return config;
}

const Option& find_class(const Option& classes, const std::string& class_path, const std::string& where) {
  if (const Option* exact = find_part(classes, class_path)) return *exact;
  // Another package's ModelCheckpoint need not do what ours does.
  constexpr std::array packages{"fulgur.", "fulgur::", "lightning.", "pytorch_lightning.", "torch."};
  const bool is_ours = std::ranges::any_of(packages, [&](const char* name) { return class_path.starts_with(name); });
  const std::string name = class_name(class_path);
  if (const Option* found = find_part(classes, name); found && is_ours) return *found;
  const std::string hint = did_you_mean(name, names_of(classes));
  fail("{} is {:.200}, which this program doesn't have.{}", where, to_json(class_path),
       hint.empty() ? text(" Register it with fulgur::cli_class, or name one of {}.", join(names_of(classes))) : hint);
}

const Option* find_part(const Option& whole, std::string_view name) {
  const auto found = std::ranges::find(whole.parts.rbegin(), whole.parts.rend(), name, &Option::name);
  return found == whole.parts.rend() ? nullptr : &*found;
}

std::vector<std::string> names_of(const Option& whole) {
  std::vector<std::string> names;
  names.reserve(whole.parts.size());
  for (const Option& part : whole.parts) names.push_back(part.name);
  return names;
}

Value& entry(Value& dict, std::string_view key) {
  auto& entries = content_of<Value::Dict>(dict);
  const auto found = std::ranges::find(entries, key, &Value::Dict::value_type::first);
  return (found == entries.end() ? entries.emplace_back(key, Value()) : *found).second;
}

}  // namespace fulgur::detail
