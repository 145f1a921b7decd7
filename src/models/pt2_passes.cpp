#include "models/pt2_passes.h"

#include <algorithm>
#include <map>

#include "base/messages.h"
#include "libtorch/models/size_expression.h"
#include "models/pt2_nodes.h"
#include "models/pt2_operands.h"

namespace fulgur::detail {
namespace {

using Port = Pt2Program::Port;
using ValueNames = std::set<std::string>;

/// `change` gives a node's replacement, or null to drop it. It sees the graphs within nodes too.
void change_nodes(Pt2Program& program, const std::function<Value(const Pt2Json&)>& change) {
  const auto change_graph = [&](Value dict) {
    if (dict.find("nodes") == nullptr || dict.find("nodes")->get_if<Value::List>() == nullptr) return dict;
    Value::List nodes;
    for (const Pt2Json& node : Pt2Json(dict)["nodes"].items()) {
      if (Value changed = change(node); !changed.is_null()) nodes.push_back(std::move(changed));
    }
    return with_entries(dict, {{"nodes", std::move(nodes)}});
  };
  const Value graph = with_each_dict(argument_as("nodes", std::move(program.nodes)), change_graph);
  program.nodes = *graph.find("nodes")->get_if<Value::List>();
}

Value switched_off(const Pt2Json& node) {
  const auto op = find_op(node["target"].string());
  if (!op) return node.value();
  const c10::FunctionSchema& schema = op->schema();
  Value::List arguments;
  for (const Pt2Json& input : node["inputs"].items()) {
    const ModeArgument kind =
        mode_argument(schema, schema.arguments().at(schema.argumentIndexWithName(input["name"].string()).value()));
    const Value off = kind == ModeArgument::Rate ? argument_as("as_float", 0.0) : argument_as("as_bool", false);
    arguments.push_back(is_switch(node, kind, input["arg"]) ? with_entries(input.value(), {{"arg", off}})
                                                            : input.value());
  }
  return with_entries(node.value(), {{"inputs", std::move(arguments)}});
}

std::vector<std::string> names_in(const std::vector<Pt2Json>& arguments) {
  std::vector<std::string> names = value_names(arguments);
  std::erase(names, "");
  return names;
}

/// What a node does with the graph's values. Those that share their memory have one owner: the first of them.
struct Effects {
  std::vector<std::string> reads{};
  std::vector<std::string> results{};
  std::vector<std::string> owners_read{};
  std::vector<std::string> owners_written{};
  /// It is an assertion, or has a graph of its own.
  bool is_opaque = false;
};

std::vector<Effects> effects_of(const Value::List& nodes) {
  std::map<std::string, std::string> owners;
  const auto owner_of = [&](const std::string& name) { return owners.try_emplace(name, name).first->second; };
  std::vector<Effects> all;
  for (const Value& value : nodes) {
    const Pt2Json node(value);
    const auto op = find_op(node["target"].string());
    Effects& effects = all.emplace_back(Effects{.results = names_in(node["outputs"].items())});
    effects.is_opaque = effects.results.empty() || (!op && node["target"].string().starts_with(op_prefix));
    for (const Pt2Json& input : node["inputs"].items()) {
      const auto index = op ? op->schema().argumentIndexWithName(input["name"].string()) : std::nullopt;
      for (const std::string& name : names_in({input["arg"]})) {
        effects.reads.push_back(name);
        effects.owners_read.push_back(owner_of(name));
        if (index && writes_to_argument(op->schema().arguments()[*index]))
          effects.owners_written.push_back(owner_of(name));
      }
    }
    for (const std::string& result : effects.results) {
      const bool is_view = op && returns_view(op->schema()) && !effects.reads.empty();
      owners[result] = is_view ? effects.owners_read.front() : result;
    }
  }
  return all;
}

bool has_one_of(const ValueNames& names, const std::vector<std::string>& some) {
  return std::ranges::any_of(some, [&](const std::string& name) { return names.contains(name); });
}

/// `nodes`, which take the sizes of `input` from another input wherever that has the same.
Value::List with_sizes_from_others(const Pt2Program& program, const std::string& input) {
  std::vector<std::string> others = program.input_names();
  std::erase(others, input);
  Value::List nodes = program.nodes;
  for (Value& value : nodes) {
    const Pt2Json node(value);
    if (!node["target"].string().ends_with(".sym_size.int") ||
        argument_of(node, "self")->value() != tensor_argument(input))
      continue;
    const Value size = program.type_of(input).sizes.at((*argument_of(node, "dim"))["as_int"].integer());
    for (const std::string& other : others) {
      const Value::List sizes = program.type_of(other).sizes;
      const auto same = std::ranges::find(sizes, size);
      if (same == sizes.end()) continue;
      const std::vector<Pt2Json> given = node["inputs"].items();
      value = with_entries(
          value,
          {{"inputs", Value::List{with_entries(given.at(0).value(), {{"arg", tensor_argument(other)}}),
                                  with_entries(given.at(1).value(), {{"arg", fixed_size(same - sizes.begin())}})}}});
      break;
    }
  }
  return nodes;
}

void bypass_idle_broadcasts(Pt2Program& program) {
  const auto sizes_of = [&](const std::string& tensor) { return Value(program.type_of(tensor).sizes); };
  for (const Value& node : program.nodes) {
    for (const auto& [result, given] : idle_broadcasts(Pt2Json(node), sizes_of)) program.replace_uses(result, given);
  }
}

/// What is left of a graph without one of its inputs.
struct Remainder {
  Value::List nodes{};
  /// The values that can't be had then, or that come out otherwise.
  ValueNames lost{};
};

Remainder without_input(const Pt2Program& program, const std::string& input) {
  Value::List nodes = with_sizes_from_others(program, input);
  const std::vector<Effects> all = effects_of(nodes);
  Remainder rest{.lost = {input}};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (has_one_of(rest.lost, all[i].reads) || has_one_of(rest.lost, all[i].owners_read)) {
      rest.lost.insert(all[i].results.begin(), all[i].results.end());
      rest.lost.insert(all[i].owners_written.begin(), all[i].owners_written.end());
    } else {
      rest.nodes.push_back(std::move(nodes[i]));
    }
  }
  return rest;
}

std::size_t place_among_users(const std::vector<Port>& ports, std::vector<Port>::const_iterator port) {
  return std::count_if(ports.begin(), port, std::mem_fn(&Port::is_users));
}

void erase_outputs(Pt2Program& program, const std::function<bool(const Port&)>& is_unwanted) {
  for (auto output = program.outputs.begin(); output != program.outputs.end();) {
    if (!is_unwanted(*output)) {
      ++output;
      continue;
    }
    if (output->is_users()) program.results.erase(place_among_users(program.outputs, output));
    output = program.outputs.erase(output);
  }
}

/// What the guards of an export with strict=True call an input.
std::string numbered_input(std::size_t place) { return text("L['flat_args'][{}]", place); }

void erase_input(Pt2Program& program, const std::string& name) {
  const auto input = std::ranges::find(program.inputs, name, &Port::tensor);
  const std::size_t place = place_among_users(program.inputs, input);
  const std::size_t positional = program.positional.leaf_names().size();
  const std::string path =
      place < positional ? program.positional.erase(place) : program.keyword.erase(place - positional);
  program.inputs.erase(input);
  std::erase_if(program.guards, [&](const std::string& guard) {
    const std::optional<SizeExpression> formula = SizeExpression::parse(guard);
    const auto is_its_size = [&](const std::string& variable) { return variable.starts_with(name + '['); };
    return guard.find('L' + path) != std::string::npos || guard.find(numbered_input(place)) != std::string::npos ||
           (formula && std::ranges::any_of(formula->variables, is_its_size));
  });
  for (std::string& guard : program.guards) {
    for (std::size_t later = place + 1; later <= place_among_users(program.inputs, program.inputs.end()); ++later) {
      const std::string old = numbered_input(later);
      for (std::size_t at = 0; (at = guard.find(old)) != std::string::npos;)
        guard.replace(at, old.size(), numbered_input(later - 1));
    }
  }
}

}  // namespace

void loosen_layouts(Pt2Program& program) {
  change_nodes(program, [](const Pt2Json& node) -> Value {
    const std::string& target = node["target"].string();
    if (target.starts_with("torch.ops.aten._assert_tensor_metadata")) return {};
    if (target != "torch.ops.aten.view.default") return node.value();
    const std::vector<Pt2Json> given = node["inputs"].items();
    const Value::List arguments{given.at(0).value(), with_entries(given.at(1).value(), {{"name", "shape"}})};
    return with_entries(node.value(), {{"target", "torch.ops.aten.reshape.default"}, {"inputs", arguments}});
  });
}

void switch_to_evaluation(Pt2Program& program, const std::set<std::string>& written) {
  change_nodes(program, switched_off);
  erase_outputs(program, [](const Port& output) {
    return output.spec.find("buffer_mutation") != nullptr || output.spec.find("parameter_mutation") != nullptr;
  });
  for (const Port& input : program.inputs) {
    const auto [kind, fields] = Pt2Json(input.spec).choice();
    if (kind != "buffer" && kind != "parameter") continue;
    const std::string& name = fields[kind + "_name"].string();
    if (!written.contains(name) && !name.ends_with(batch_counter)) continue;
    program.put_first(input.tensor(),
                      [&] { return program.call("clone.default", {input.argument}, program.type_of(input.tensor())); });
  }
}

void drop_losses(Pt2Program& program, const std::string& labels, const std::string& scores) {
  const auto is_tensor = [](const Port& output) { return output.is_users() && !output.tensor().empty(); };
  const auto is_number = [&](const Port& output) {
    return is_tensor(output) && program.type_of(output.tensor()).sizes.empty();
  };
  const auto is_result = [&](const Port& output) { return is_tensor(output) && !is_number(output); };
  if (std::ranges::none_of(program.outputs, is_result)) return;
  bypass_idle_broadcasts(program);
  std::vector<std::string> numbers;
  for (const Port& output : program.outputs) {
    if (is_number(output)) numbers.push_back(output.tensor());
  }
  erase_outputs(program, is_number);

  for (const std::string& input : program.input_names()) {
    Remainder rest = without_input(program, input);
    const auto is_lost = [&](const Port& output) { return rest.lost.contains(output.tensor()); };
    const auto is_missed = [&](const Port& output) {
      return is_lost(output) && (input == labels ? output.name == scores : output.is_users());
    };
    if ((input != labels && !has_one_of(rest.lost, numbers)) || std::ranges::any_of(program.outputs, is_missed))
      continue;
    program.nodes = std::move(rest.nodes);
    erase_outputs(program, is_lost);
    erase_input(program, input);
  }
  if (program.results.keys.empty() && program.results.children.size() == 1)
    program.results = Pt2Tree(program.results.children.front());
}

void drop_unused(Pt2Program& program) {
  const std::vector<Effects> all = effects_of(program.nodes);
  ValueNames needed;
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const Port& port : *ports) needed.insert(value_names({Pt2Json(port.argument)}).at(0));
  }
  // An output may be a view of what a later node writes to.
  for (const Effects& effects : all) {
    if (has_one_of(needed, effects.results) && !effects.owners_read.empty()) needed.insert(effects.owners_read.front());
  }
  Value::List kept;
  for (std::size_t i = all.size(); i-- > 0;) {
    if (!all[i].is_opaque && !has_one_of(needed, all[i].results) && !has_one_of(needed, all[i].owners_written))
      continue;
    needed.insert(all[i].reads.begin(), all[i].reads.end());
    needed.insert(all[i].owners_read.begin(), all[i].owners_read.end());
    kept.push_back(std::move(program.nodes[i]));
  }
  std::ranges::reverse(kept);
  program.nodes = std::move(kept);
}

}  // namespace fulgur::detail
