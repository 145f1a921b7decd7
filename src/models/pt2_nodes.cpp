#include "models/pt2_nodes.h"

#include "base/text.h"
#include "models/pt2_operands.h"

namespace fulgur::detail {

std::optional<c10::OperatorHandle> find_op(const std::string& target) {
  if (!target.starts_with(op_prefix)) return std::nullopt;
  const auto parts = split(std::string_view(target).substr(op_prefix.size()), '.');
  if (parts.size() != 3) return std::nullopt;
  return c10::Dispatcher::singleton().findSchema(
      {text("{}::{}", parts[0], parts[1]), std::string(parts[2] == "default" ? "" : parts[2])});
}

bool is_note_of_export(const std::string& target) {
  return target.starts_with("torch.ops.aten._assert_tensor_metadata") ||
         target.starts_with("torch.ops.aten.sym_constrain_range");
}

bool writes_to_argument(const c10::Argument& formal) {
  return formal.alias_info() != nullptr && formal.alias_info()->isWrite();
}

std::optional<Pt2Json> argument_of(const Pt2Json& node, std::string_view name) {
  for (const Pt2Json& input : node["inputs"].items()) {
    if (input["name"].string() == name) return input["arg"];
  }
  return std::nullopt;
}

bool is_switch(const Pt2Json& node, ModeArgument kind, const Pt2Json& given) {
  if (kind == ModeArgument::Rate) return given.has("as_float") && given["as_float"].number() > 0;
  if (kind != ModeArgument::NormFlag) return kind == ModeArgument::Flag && given.has("as_bool");
  const std::optional<Pt2Json> statistic = argument_of(node, "running_mean");
  return given.has("as_bool") && statistic && statistic->has("as_tensor");
}

std::vector<std::pair<std::string, std::string>> idle_broadcasts(
    const Pt2Json& node, const std::function<Value(const std::string&)>& sizes_of) {
  if (node["target"].string() != "torch.ops.aten.broadcast_tensors.default") return {};
  const std::vector<std::string> given = value_names({node["inputs"].items().at(0)["arg"]});
  const std::vector<std::string> results = value_names(node["outputs"].items());
  std::vector<std::pair<std::string, std::string>> pairs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (sizes_of(results[i]) == sizes_of(given.at(i))) pairs.emplace_back(results[i], given[i]);
  }
  return pairs;
}

std::vector<std::pair<std::string, std::string>> layers_of_node(const Pt2Json& node) {
  std::vector<std::pair<std::string, std::string>> layers;
  if (!node["metadata"].has("nn_module_stack")) return layers;
  // Each is "key,name,package.Class".
  for (const std::string_view entry : split(node["metadata"]["nn_module_stack"].string(), ';')) {
    const auto fields = split(entry, ',');
    if (fields.size() == 3) layers.emplace_back(fields[1], fields[2]);
  }
  return layers;
}

std::vector<std::string> inputs_taking_doubles(const Pt2Json& graph_module) {
  if (!graph_module.has("metadata") || !graph_module["metadata"].has(takes_doubles_key)) return {};
  std::vector<std::string_view> names = split(graph_module["metadata"][takes_doubles_key].string(), ',');
  std::erase(names, "");
  return {names.begin(), names.end()};
}

}  // namespace fulgur::detail
