#include "config/interpolation.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <ranges>

#include "base/messages.h"
#include "base/scope.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

using Path = std::vector<std::string>;

/// Whether a path has `init_args` makes no difference.
Path path_of(std::string_view dotted, Path path = {}) {
  for (const std::string_view key : split(dotted, '.')) {
    if (!key.empty() && key != "init_args") path.emplace_back(key);
  }
  return path;
}

const Value* value_at(const Value* value, std::span<const std::string> path) {
  for (const std::string& key : path) {
    if (value == nullptr) break;
    const auto index = parse_number<std::size_t>(key);
    const Value* arguments = value->find("init_args");
    if (const auto* items = value->get_if<Value::List>()) {
      value = index && *index < items->size() ? &(*items)[*index] : nullptr;
    } else {
      value = value->find(key) || !arguments ? value->find(key) : arguments->find(key);
    }
  }
  return value;
}

std::string spelled(const Value& value) {
  if (const auto* number = value.get_if<double>()) return text("{}", *number);
  return value.get_if<std::string>() ? *value.get_if<std::string>() : to_json(value);
}

/// The brace that closes the reference at `start`.
std::size_t end_of_reference(const std::string& source, std::size_t start) {
  int depth = 0;
  for (std::size_t at = start + 1; at < source.size(); ++at) {
    if (source[at] == '{') ++depth;
    if (source[at] == '}' && --depth == 0) return at;
  }
  fail(R"(its "${{" is never closed. Add the brace, or write \${{ for the two characters themselves.)");
}

/// A list or dict with `change` applied to each of its parts, which it is told the path of. Anything else stays as it
/// is.
Value map_parts(const Value& tree, const std::string& path,
                const std::function<Value(const Value&, const std::string&)>& change) {
  const auto below = [&](const std::string& key) { return path.empty() ? key : text("{}.{}", path, key); };
  if (const auto* items = tree.get_if<Value::List>()) {
    Value::List mapped;
    for (const Value& item : *items) mapped.push_back(change(item, below(std::to_string(mapped.size()))));
    return mapped;
  }
  if (const auto* entries = tree.get_if<Value::Dict>()) {
    Value::Dict mapped;
    for (const auto& [key, value] : *entries) mapped.emplace_back(key, change(value, below(key)));
    return mapped;
  }
  return tree;
}

/// `tree` with `replace` applied to each text that has a `${`.
Value map_references(const Value& tree, const std::string& path,
                     const std::function<Value(const std::string&, const std::string&)>& replace) {
  const auto* words = tree.get_if<std::string>();
  if (words && words->find("${") != std::string::npos) return replace(*words, path);
  return map_parts(tree, path, [&](const Value& part, const auto& at) { return map_references(part, at, replace); });
}

std::string escaped(std::string source) {
  for (std::size_t at = source.find("${"); at != std::string::npos; at = source.find("${", at + 3))
    source.insert(at, "\\");
  return source;
}

/// What `layer` says about `path`, if anything.
std::optional<Value> value_in(const Layer& layer, const Path& path, std::string_view section) {
  const Path route = path_of(layer.route);
  if (route.size() > path.size() || !std::equal(route.begin(), route.end(), path.begin())) return std::nullopt;
  if (layer.typed && route == path) return plain_yaml_scalar(*layer.typed);
  const auto rest = std::span(path).subspan(route.size());
  const Value* found = route.empty() ? value_at(layer.document.value.find(section), rest) : nullptr;
  if (found == nullptr && !layer.typed) found = value_at(&layer.document.value, rest);
  return found ? std::optional(*found) : std::nullopt;
}

std::string place_in(const Layer& layer, const std::string& path) {
  return layer.route.empty() || path.empty() ? layer.route + path : text("{}.{}", layer.route, path);
}

/// The keys that lead to an option, whichever item of a list has it.
Path option_at(std::string place, std::string_view section) {
  std::erase(place, '+');
  Path path = path_of(place);
  std::erase_if(path, [](const std::string& key) { return parse_number<std::size_t>(key).has_value(); });
  if (!path.empty() && path.front() == section) path.erase(path.begin());
  return path;
}

class Interpolator {
 public:
  Interpolator(std::span<const Layer> layers, const Value& defaults, std::string_view section)
      : layers_(layers), defaults_(defaults), section_(section) {}

  /// Whether references to variables stay as they are written.
  bool keeps_variables = false;
  /// Those that have been met, with their values.
  std::vector<VariableUse> variables;

  /// A text that is one reference becomes that value, of any type. `place` is its dotted path.
  Value expand(const std::string& source, const std::string& place) {
    const ScopedValue deeper(depth_, depth_ + 1);
    require(depth_ <= max_interpolation_depth,
            "its references lead in a circle, or through more than {} others. Give one of them a value.",
            max_interpolation_depth);
    std::string result;
    std::size_t done = 0;
    for (std::size_t at = source.find("${"); at != std::string::npos; at = source.find("${", done)) {
      const Value opening = keeps_variables ? "\\${" : "${";
      const bool is_escaped = at > done && source[at - 1] == '\\';
      result += source.substr(done, at - done - (is_escaped ? 1 : 0));
      done = is_escaped ? at + 2 : end_of_reference(source, at) + 1;
      Value value = is_escaped ? opening : referred_to(source.substr(at + 2, done - at - 3), place);
      spent_ += to_json(value).size();
      require(spent_ <= max_yaml_bytes, "its references come to more than {} bytes. Use fewer.", max_yaml_bytes);
      if (at == 0 && done == source.size()) return value;
      result += spelled(value);
    }
    return result + source.substr(done);
  }

 private:
  Value referred_to(const std::string& inner, const std::string& place) {
    const std::string reference(trim(spelled(expand(inner, place))));
    if (reference.starts_with("oc.env:")) {
      const Value value = variable(reference.substr(reference.find(':') + 1));
      variables.push_back({.option = {}, .reference = text("${{{}}}", reference), .value = spelled(value)});
      return keeps_variables ? variables.back().reference : value;
    }
    require(reference.find(':') == std::string::npos,
            "${{{:.100}}} calls a resolver, and Fulgur has only oc.env. Write the value itself.", reference);
    // Each leading dot goes up one level.
    const std::size_t dots = std::min(reference.find_first_not_of('.'), reference.size());
    std::string base = dots == 0 ? "" : place;
    for (std::size_t i = 0; i < dots; ++i) base.erase(base.rfind('.') == std::string::npos ? 0 : base.rfind('.'));
    std::string target = base.empty() ? reference.substr(dots) : text("{}.{}", base, reference.substr(dots));
    std::ranges::replace(target, '[', '.');
    std::erase(target, ']');
    return look_up(target);
  }

  static Value variable(const std::string& arguments) {
    const std::size_t comma = arguments.find(',');
    const std::string name(trim(std::string_view(arguments).substr(0, comma)));
    if (const char* value = std::getenv(name.c_str())) return as_utf8(value);
    require(comma != std::string::npos, "the variable {:?} is not set. Set it, or give a default after a comma.", name);
    return parse_yaml(arguments.substr(comma + 1), "its default").value;
  }

  /// A default is taken literally.
  Value look_up(const std::string& target) {
    const Path path = path_of(target);
    for (const Layer& layer : std::views::reverse(layers_)) {
      if (const std::optional<Value> found = value_in(layer, path, section_))
        return map_references(*found, target, std::bind_front(&Interpolator::expand, this));
    }
    if (const Value* initial = value_at(&defaults_, path)) return *initial;
    fail(
        R"(${{{:.100}}} refers to nothing in the config. Correct it, or write \${{ for the two characters themselves.)",
        target);
  }

  std::span<const Layer> layers_;
  const Value& defaults_;
  std::string_view section_;
  int depth_ = 0;
  std::size_t spent_ = 0;
};

}  // namespace

std::vector<Layer> interpolated(std::span<const Layer> layers, const Value& defaults, std::string_view section) {
  Interpolator interpolator(layers, defaults, section);
  std::vector<Layer> results(layers.begin(), layers.end());
  for (Layer& layer : results) {
    const auto expand = [&](const std::string& source, const std::string& path) {
      try {
        Value value = interpolator.expand(source, place_in(layer, path));
        layer.document.spellings.erase(path);
        if (value.get_if<double>() || value.get_if<std::int64_t>()) layer.document.spellings[path] = spelled(value);
        return value;
      } catch (const Error& error) {
        fail("{}: {}", layer.place_of(path), error.what());
      }
    };
    if (layer.typed && layer.typed->find("${") != std::string::npos) layer.typed = spelled(expand(*layer.typed, ""));
    layer.document.value = map_references(layer.document.value, "", expand);
  }
  return results;
}

bool sets(std::span<const Layer> layers, const std::string& route, std::string_view section) {
  return std::ranges::any_of(layers,
                             [&](const Layer& layer) { return value_in(layer, path_of(route), section).has_value(); });
}

Value escape_references(const Value& value) {
  return map_references(value, "", [](const std::string& source, const std::string&) { return escaped(source); });
}

VariableUses::VariableUses(std::span<const Layer> layers, const Value& defaults, std::string_view section) {
  for (const Layer& layer : layers) {
    const auto note = [&](const std::string& source, const std::string& path) {
      Interpolator interpolator(layers, defaults, section);
      const std::string place = place_in(layer, path);
      const std::string value = spelled(interpolator.expand(source, place));
      std::vector<VariableUse> parts = std::exchange(interpolator.variables, {});
      if (parts.empty()) return Value();
      interpolator.keeps_variables = true;
      const Path option = option_at(place, section);
      whole_.push_back({option, spelled(interpolator.expand(source, place)), value});
      for (VariableUse& part : parts) parts_.push_back({option, std::move(part.reference), std::move(part.value)});
      return Value();
    };
    map_references(layer.typed ? Value(*layer.typed) : layer.document.value, "", note);
  }
}

Value VariableUses::restored(const Value& value, const std::string& route, bool only_texts) const {
  const Path option = option_at(route, {});
  const auto* words = value.get_if<std::string>();
  for (const VariableUse& use : std::views::reverse(whole_)) {
    if (use.option != option || (only_texts && !words)) continue;
    const Value read = plain_yaml_scalar(use.value);
    if (words ? *words == use.value : read == value || spelled(read) == spelled(value)) return use.reference;
  }
  if (words) return with_parts_restored(*words, option);
  return map_parts(value, route, [&](const Value& part, const auto& path) { return restored(part, path, only_texts); });
}

// A flag's text may stand for a whole list or dict.
std::string VariableUses::with_parts_restored(const std::string& words, const Path& option) const {
  for (const VariableUse& use : parts_) {
    const std::size_t at = use.value.empty() ? std::string::npos : words.find(use.value);
    if (at == std::string::npos || std::ranges::mismatch(use.option, option).in1 != use.option.end()) continue;
    const auto had_it = [&](const VariableUse& whole) {
      return whole.option == use.option && whole.value.find(words) != std::string::npos;
    };
    if (std::ranges::none_of(whole_, had_it)) continue;
    return with_parts_restored(words.substr(0, at), option) + use.reference +
           with_parts_restored(words.substr(at + use.value.size()), option);
  }
  return escaped(words);
}

std::string VariableUses::path_to_store(const std::string& path) const {
  const std::string enclosed = text("/{}/", path);
  for (const VariableUse& use : parts_) {
    const std::string_view folders =
        use.value.ends_with('/') ? std::string_view(use.value).substr(0, use.value.size() - 1) : use.value;
    const std::size_t at = folders.empty() ? std::string::npos : enclosed.find(text("/{}/", folders));
    if (at == std::string::npos) continue;
    return path_to_store(path.substr(0, at)) + use.reference + path_to_store(path.substr(at + folders.size()));
  }
  return escaped(path);
}

Value VariableUses::hidden_in(const Value& hparams, const std::string& route) const {
  if (whole_.empty()) return hparams;
  Value::Dict result = *hparams.get_if<Value::Dict>();
  for (auto& [key, value] : result) {
    Value hidden = restored(value, text("{}.{}", route, key), /*only_texts=*/true);
    if (hidden != escape_references(value)) value = std::move(hidden);
  }
  return result;
}

Value with_variables(const Value& value, const std::string& origin) {
  const std::vector<Layer> layers{{.document = {.value = value}, .origin = origin}};
  return interpolated(layers, {}, {}).front().document.value;
}

}  // namespace fulgur::detail
