#include "plot/python.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include <yaml-cpp/yaml.h>

#include "base/messages.h"
#include "config/yaml_reader.h"
#include "formats/whole_file.h"
#include "loggers/keys.h"

namespace fulgur::tool {
namespace {

using detail::hyperparameter_text;
using detail::require;

/// More than for other YAML, because a module among the hyperparameters is written with its weights.
constexpr std::uintmax_t max_python_yaml_bytes = 64U << 20U;
constexpr std::size_t max_bytes_without_weights = 4U << 20U;

/// `python/object:argparse.Namespace` is the kind `python/object` and the name `argparse.Namespace`.
struct Tag {
  std::string kind;
  std::string name;

  explicit Tag(const YAML::Node& node) {
    constexpr std::string_view standard = "tag:yaml.org,2002:";
    const std::string tag = node.Tag().substr(node.Tag().starts_with(standard) ? standard.size() : 0);
    kind = tag.substr(0, tag.find(':'));
    name = tag.substr(std::min(kind.size() + 1, tag.size()));
  }
};

bool is_empty(const Value& value) { return value.is_null() || value == Value::Dict{} || value == Value::List{}; }

template <class Number>
Value number_from(const std::vector<unsigned char>& bytes) {
  Number number{};
  if (bytes.size() != sizeof number) return "<bytes>";
  std::memcpy(&number, bytes.data(), sizeof number);
  // By way of text, so that the float32 0.1 doesn't become 0.10000000149.
  if constexpr (std::is_floating_point_v<Number>) return *detail::parse_number<double>(detail::text("{}", number));
  return number;
}

/// From its dtype and its bytes.
Value numpy_scalar(const YAML::Node& node) {
  const auto type = node[0]["args"][0].as<std::string>();
  const std::vector<unsigned char> bytes = YAML::DecodeBase64(node[1].as<std::string>());
  if (type == "f8") return number_from<double>(bytes);
  if (type == "f4") return number_from<float>(bytes);
  if (type == "i8") return number_from<std::int64_t>(bytes);
  if (type == "i4") return number_from<std::int32_t>(bytes);
  if (type == "i2") return number_from<std::int16_t>(bytes);
  if (type == "i1") return number_from<std::int8_t>(bytes);
  if (type == "u4") return number_from<std::uint32_t>(bytes);
  if (type == "u2") return number_from<std::uint16_t>(bytes);
  if (type == "u1") return number_from<std::uint8_t>(bytes);
  if (type == "b1" && bytes.size() == 1) return bytes[0] != 0;
  if (type.starts_with('U')) {
    std::string letters(bytes.begin(), bytes.end());
    std::erase(letters, '\0');
    const bool is_ascii = std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; });
    if (is_ascii && 4 * letters.size() == bytes.size()) return letters;
  }
  // Its bytes still tell it from another.
  return detail::text("<numpy {} {}>", type, node[1].Scalar());
}

/// Puts each block of `!!binary` on one line, because yaml-cpp 0.8 can't parse a list's item that is a block with a
/// tag. Of a long block, which holds weights, only the start is kept. The other lines keep their numbers.
std::string with_binaries_inline(std::string_view yaml) {
  constexpr std::string_view opening = " !!binary |";
  constexpr std::string_view base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
  constexpr std::size_t kept_digits = 1024;
  const std::vector<std::string_view> lines = detail::split(yaml, '\n');
  std::string result;
  for (std::size_t i = 0; i < lines.size();) {
    const std::size_t first = i++;
    const std::string_view line = lines[first];
    if (!detail::trim(line).ends_with(opening)) {
      result.append(line).append("\n");
      continue;
    }
    std::string digits;
    for (; i < lines.size() && detail::trim(lines[i]).find_first_not_of(base64) == std::string_view::npos; ++i) {
      if (digits.size() < kept_digits) digits += detail::trim(lines[i]);
    }
    result.append(line.substr(0, line.rfind('|'))).append(digits).append(i - first, '\n');
  }
  require(result.size() <= max_bytes_without_weights, "even without weights, it is larger than the limit of {} MiB.",
          max_bytes_without_weights >> 20U);
  return result;
}

class Describer {
 public:
  Value describe(const YAML::Node& node) {
    if (std::ranges::any_of(open_, [&](const YAML::Node& outer) { return outer.is(node); })) return "<itself>";
    require(open_.size() < detail::max_yaml_depth, "it nests deeper than the limit of {} levels.",
            detail::max_yaml_depth);
    require(++values_ <= detail::max_yaml_values, "it has more than the limit of {} values.", detail::max_yaml_values);
    open_.push_back(node);
    Value value;
    if (!node.IsNull()) value = node.IsScalar() ? scalar(node) : collection(node);
    open_.pop_back();
    return value;
  }

 private:
  Value scalar(const YAML::Node& node) {
    const Tag tag(node);
    if (tag.kind == "binary") return "<bytes>";
    require((bytes_ += tag.name.size() + node.Scalar().size()) <= detail::max_expanded_yaml_bytes,
            "its text is larger than the limit of {} MiB.", detail::max_expanded_yaml_bytes >> 20U);
    if (tag.kind == "python/name" || tag.kind == "python/module") return tag.name;
    if (tag.kind == "!" || tag.kind == "str") return node.Scalar();
    return detail::plain_yaml_scalar(node.Scalar());
  }

  Value collection(const YAML::Node& node) {
    const Tag tag(node);
    if (tag.kind == "python/object") return instance(tag.name, {}, entries(node));
    if (tag.kind.starts_with("python/object/")) return call(tag.name, node);
    if (node.IsSequence()) return items(node);
    if (tag.kind != "set") return entries(node);
    Value::List members;
    for (const auto& entry : node) members.push_back(describe(entry.first));
    return members;
  }

  Value::List items(const YAML::Node& node) {
    Value::List list;
    if (!node || !node.IsSequence()) return list;
    for (const YAML::Node& item : node) list.push_back(describe(item));
    return list;
  }

  Value::Dict entries(const YAML::Node& node) {
    Value::Dict dict;
    if (!node || !node.IsMap()) return dict;
    for (const auto& entry : node)
      dict.emplace_back(hyperparameter_text(describe(entry.first)), describe(entry.second));
    return dict;
  }

  /// What `__reduce__` gives: a list of arguments, or a dict that has them beside the object's state and items.
  Value call(const std::string& name, const YAML::Node& node) {
    if (name.starts_with("torch._utils._rebuild_")) return "<tensor>";
    if (name.starts_with("numpy.") && name.ends_with("._reconstruct")) return "<array>";
    if (name.starts_with("numpy.") && name.ends_with(".scalar")) return numpy_scalar(node);
    if (name == "collections.OrderedDict" && node.IsSequence()) {
      Value::Dict dict;
      for (const YAML::Node& pair : node[0])
        dict.emplace_back(hyperparameter_text(describe(pair[0])), describe(pair[1]));
      return dict;
    }
    const Value::List arguments = items(node.IsSequence() ? node : node["args"]);
    if (name.starts_with("pathlib.")) {
      std::filesystem::path path;
      for (const Value& part : arguments) path /= hyperparameter_text(part);
      return path.string();
    }
    Value::Dict fields;
    if (node.IsMap()) {
      fields = entries(node["dictitems"]);
      if (node["listitems"]) fields.emplace_back("items", items(node["listitems"]));
      const Value state = node["state"] ? describe(node["state"]) : Value();
      if (const auto* named = state.get_if<Value::Dict>()) {
        fields.insert(fields.end(), named->begin(), named->end());
      } else if (!state.is_null()) {
        fields.emplace_back("state", state);
      }
    }
    return instance(name, arguments, std::move(fields));
  }

  /// `name(arguments)`, with the fields beside it if there are any.
  static Value instance(const std::string& name, const Value::List& arguments, Value::Dict fields) {
    // A module has a dozen empty dicts of hooks.
    std::erase_if(fields, [](const auto& field) { return field.first.starts_with('_') && is_empty(field.second); });
    if (name == "argparse.Namespace" || name.ends_with(".AttributeDict")) return fields;
    std::vector<std::string> texts;
    std::ranges::transform(arguments, std::back_inserter(texts), hyperparameter_text);
    const std::string title = arguments.empty() ? name : detail::text("{}({})", name, detail::join(texts));
    if (fields.empty()) return title;
    fields.emplace(fields.begin(), "class", title);
    return fields;
  }

  std::vector<YAML::Node> open_;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Value read_python_yaml(const std::filesystem::path& file) {
  std::string content;
  try {
    require(std::filesystem::file_size(file) <= max_python_yaml_bytes,
            "it is larger than the limit of {} MiB. Leave models out of it with save_hyperparameters(ignore=...).",
            max_python_yaml_bytes >> 20U);
    content = detail::read_whole_file(file, max_python_yaml_bytes);
    const auto has = [&](std::string_view tag) { return content.find(tag) != std::string::npos; };
    if (has("!!python/") || has("!!set") || has("!!binary"))
      return Describer().describe(YAML::Load(with_binaries_inline(content)));
  } catch (const YAML::Exception& error) {
    detail::fail("{}:{}: this is not YAML as Python writes it: {}.", file.string(), error.mark.line + 1, error.msg);
  } catch (const std::exception& error) {
    detail::fail("{}: {}", file.string(), error.what());
  }
  return detail::parse_yaml(content, file.string()).value;
}

}  // namespace fulgur::tool
