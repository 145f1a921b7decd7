#include "models/pt2_tree.h"

#include <algorithm>

#include "base/messages.h"
#include "config/json.h"
#include "libtorch/models/layers.h"

namespace fulgur::detail {
namespace {

constexpr int max_tree_depth = 100;
constexpr const char* list_type = "builtins.list";

std::vector<std::string> keys_in(const std::string& context, const Pt2Json& tuple_fields) {
  std::vector<std::string> keys;
  if (tuple_fields.has(context)) {
    for (const Pt2Json& field : tuple_fields[context]["field_names"].items()) keys.push_back(field.string());
  }
  if (!context.starts_with('[')) return keys;
  const Value parsed = parse_json(context, max_tree_depth);
  const auto* list = parsed.get_if<Value::List>();
  // A dataclass has two lists: the fields with values, and those that are None.
  if (!list->empty() && list->front().get_if<Value::List>()) list = list->front().get_if<Value::List>();
  for (const Value& key : *list) keys.push_back(key.get_if<std::string>() ? *key.get_if<std::string>() : to_json(key));
  return keys;
}

Pt2Tree read_tree(const Pt2Json& json, const Pt2Json& tuple_fields) {
  if (!json.has("type")) return {};
  Pt2Tree tree{.type = json["type"].string()};
  if (json["context"].is_string()) tree.context = json["context"].string();
  for (const Pt2Json& child : json["children_spec"].items()) tree.children.push_back(read_tree(child, tuple_fields));
  tree.keys = keys_in(tree.context, tuple_fields);
  if (tree.keys.size() != tree.children.size()) tree.keys.clear();
  return tree;
}

Value tree_as_value(const Pt2Tree& tree) {
  Value::List children;
  std::ranges::transform(tree.children, std::back_inserter(children), tree_as_value);
  const bool is_leaf = tree.type.empty();
  return Value::Dict{{"type", is_leaf ? Value() : tree.type},
                     {"context", is_leaf ? Value() : tree.context},
                     {"children_spec", std::move(children)}};
}

void name_leaves(const Pt2Tree& tree, const std::string& name, std::vector<std::string>& names) {
  if (tree.type.empty()) return names.push_back(name.empty() ? "0" : name);
  for (std::size_t i = 0; i < tree.children.size(); ++i)
    name_leaves(tree.children[i], dotted(name, tree.keys.empty() ? std::to_string(i) : tree.keys[i]), names);
}

bool is_sequence(const Pt2Tree& tree) { return tree.type == Pt2Tree::tuple || tree.type == list_type; }

/// Only the top of `tree`.
void become_plain(Pt2Tree& tree) {
  if (is_sequence(tree)) return;
  const bool has_keys = tree.keys.size() == tree.children.size();
  tree.type = has_keys ? Pt2Tree::dict : Pt2Tree::tuple;
  tree.context = has_keys ? to_json(Value::List(tree.keys.begin(), tree.keys.end())) : "null";
}

}  // namespace

Pt2Tree Pt2Tree::of_program(const Pt2Json& graph_module, std::string_view spec) {
  const Value parsed =
      parse_json(graph_module["module_call_graph"].items().at(0)["signature"][spec].string(), max_tree_depth);
  return read_tree(Pt2Json(parsed).items().at(1), graph_module["treespec_namedtuple_fields"]);
}

std::string Pt2Tree::spec() const { return to_json(Value::List{1, tree_as_value(*this)}); }

std::vector<std::string> Pt2Tree::leaf_names() const {
  std::vector<std::string> names;
  name_leaves(*this, "", names);
  return names;
}

std::string Pt2Tree::erase(std::size_t leaf) {
  std::ptrdiff_t place = 0;
  for (; leaf >= children.at(place).leaf_names().size(); ++place) leaf -= children[place].leaf_names().size();
  Pt2Tree& child = children[place];
  std::string path = keys.empty() ? "" : text("['{}']", keys[place]);
  if (child.leaf_names().size() > 1) {
    const bool has_subscripts = !keys.empty() && child.type == dict;
    const std::string rest = child.erase(leaf);
    return has_subscripts ? path + rest : path;
  }
  children.erase(children.begin() + place);
  if (!keys.empty()) keys.erase(keys.begin() + place);
  become_plain(*this);
  return path;
}

void Pt2Tree::make_plain() {
  if (!type.empty() && type != dict) become_plain(*this);
  std::ranges::for_each(children, &Pt2Tree::make_plain);
}

std::optional<State> Pt2Tree::filled_with(std::span<const State> leaves) const {
  if (type.empty()) return leaves.front();
  if (type != dict && !is_sequence(*this)) return std::nullopt;
  State::List items;
  for (const Pt2Tree& child : children) {
    std::optional<State> item = child.filled_with(leaves);
    if (!item) return std::nullopt;
    items.push_back(*std::move(item));
    leaves = leaves.subspan(child.leaf_names().size());
  }
  if (type != dict) return type == tuple ? State(State::Tuple{std::move(items)}) : State(std::move(items));
  const State own_keys(parse_json(context, max_tree_depth));
  State::Dict entries;
  for (State& item : items) entries.emplace_back(own_keys.items().at(entries.size()), std::move(item));
  return State(std::move(entries));
}

}  // namespace fulgur::detail
