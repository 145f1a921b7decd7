#include "models/pt2_program.h"

#include <algorithm>
#include <regex>
#include <set>

#include "base/messages.h"
#include "config/json.h"
#include "libtorch/version.h"
#include "models/pt2_nodes.h"
#include "models/pt2_operands.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

constexpr const char* empty_program = R"({
  "graph_module": {
    "graph": {"sym_int_values": {}, "sym_bool_values": {}, "sym_float_values": {}, "custom_obj_values": {},
              "is_single_tensor_return": false},
    "module_call_graph": [{"fqn": ""}], "treespec_namedtuple_fields": {}},
  "opset_version": {"aten": 10}, "range_constraints": {}, "schema_version": {"major": 8, "minor": 20},
  "verifiers": ["TRAINING"]})";

/// An export takes a size of 0 or 1 for a fixed one.
constexpr std::int64_t least_example_size = 2;

Value the_cpu() { return Value::Dict{{"type", "cpu"}, {"index", {}}}; }

/// For each dict of a program: it moves to the CPU, and forgets the Python code that it came from.
Value made_portable(Value dict) {
  if (dict.find("type") != nullptr && dict.find("index") != nullptr) return the_cpu();
  const Pt2Json node(dict);
  if (!node.has("target") || !node.has("metadata")) return dict;
  Value::Dict metadata = *node["metadata"].value().get_if<Value::Dict>();
  std::erase_if(metadata, [](const auto& one) { return one.first != "nn_module_stack" && one.first != "torch_fn"; });
  Value::List arguments = *node["inputs"].value().get_if<Value::List>();
  if (node["target"].string().ends_with(".wrap_with_autocast"))
    arguments.at(0) = with_entries(arguments[0], {{"arg", argument_as("as_string", "cpu")}});
  return with_entries(dict, {{"metadata", std::move(metadata)}, {"inputs", std::move(arguments)}});
}

std::vector<Pt2Program::Port> ports_in(const Pt2Json& arguments, const Pt2Json& specs) {
  std::vector<Pt2Program::Port> ports;
  const std::vector<Pt2Json> all_specs = specs.items();
  for (const Pt2Json& argument : arguments.items())
    ports.push_back({argument.value(), all_specs.at(ports.size()).value()});
  return ports;
}

Value::List column_of(const std::vector<Pt2Program::Port>& ports, Value Pt2Program::Port::* member) {
  Value::List values;
  std::ranges::transform(ports, std::back_inserter(values), member);
  return values;
}

std::int64_t example_of(const Pt2Json& size) {
  if (size.has("as_int")) return size["as_int"].integer();
  return size["as_expr"].has("hint") ? size["as_expr"]["hint"]["as_int"].integer() : least_example_size;
}

Value varying_size(const std::string& formula, std::int64_t example) {
  return argument_as("as_expr", Value::Dict{{"expr_str", formula}, {"hint", fixed_size(example)}});
}

Value product_of_sizes(const Pt2Json& left, const Pt2Json& right) {
  const std::int64_t example = example_of(left) * example_of(right);
  if (left.has("as_int") && right.has("as_int")) return fixed_size(example);
  const auto formula = [](const Pt2Json& size) {
    return size.has("as_int") ? text("Integer({})", example_of(size)) : size["as_expr"]["expr_str"].string();
  };
  return varying_size(text("Mul({}, {})", formula(left), formula(right)), example);
}

/// PyTorch warns of the range of a symbol that the graph lacks.
Value ranges_in_use(const Pt2Json& ranges, const Value& graph) {
  const std::string written = to_json(graph);
  const auto is_in_use = [&](const std::smatch& symbol) {
    return written.find(text("'{}'", symbol.str())) != std::string::npos;
  };
  const std::regex symbol("[a-z]+[0-9]+");
  Value::Dict kept;
  for (const auto& [formula, range] : ranges.entries()) {
    if (std::all_of(std::sregex_iterator(formula.begin(), formula.end(), symbol), std::sregex_iterator(), is_in_use))
      kept.emplace_back(formula, range.value());
  }
  return kept;
}

}  // namespace

Value argument_as(const std::string& kind, Value content) { return Value::Dict{{kind, std::move(content)}}; }
Value tensor_argument(const std::string& name) { return argument_as("as_tensor", argument_as("name", name)); }
Value fixed_size(std::int64_t size) { return argument_as("as_int", size); }

Value with_entries(const Value& dict, Value::Dict entries) {
  for (const auto& entry : *dict.get_if<Value::Dict>()) {
    if (std::ranges::count(entries, entry.first, &Value::Dict::value_type::first) == 0) entries.push_back(entry);
  }
  return entries;
}

Value with_each_dict(const Value& tree, const std::function<Value(Value)>& change) {
  if (const auto* items = tree.get_if<Value::List>()) {
    Value::List changed;
    for (const Value& item : *items) changed.push_back(with_each_dict(item, change));
    return changed;
  }
  const auto* entries = tree.get_if<Value::Dict>();
  if (entries == nullptr) return tree;
  Value::Dict changed;
  for (const auto& [key, value] : *entries) changed.emplace_back(key, with_each_dict(value, change));
  return change(std::move(changed));
}

Pt2Program::Type Pt2Program::Type::of(const at::Tensor& tensor) {
  Type type{tensor.scalar_type(), {}};
  std::ranges::transform(tensor.sizes(), std::back_inserter(type.sizes), fixed_size);
  return type;
}

std::vector<std::int64_t> Pt2Program::Type::example_sizes() const {
  std::vector<std::int64_t> numbers;
  for (const Value& size : sizes) numbers.push_back(example_of(Pt2Json(size)));
  return numbers;
}

Value Pt2Program::Type::metadata(bool requires_grad) const {
  constexpr std::int64_t strided = 7;
  Value::List strides(sizes.size(), fixed_size(1));
  for (std::size_t i = sizes.size(); i > 1; --i)
    strides[i - 2] = product_of_sizes(Pt2Json(strides[i - 1]), Pt2Json(sizes[i - 1]));
  return Value::Dict{{"dtype", pt2_number(dtype)}, {"sizes", sizes},     {"requires_grad", requires_grad},
                     {"device", the_cpu()},        {"strides", strides}, {"storage_offset", fixed_size(0)},
                     {"layout", strided}};
}

bool Pt2Program::Port::is_users() const {
  return spec.find("user_input") != nullptr || spec.find("constant_input") != nullptr ||
         spec.find("user_output") != nullptr;
}

std::string Pt2Program::Port::tensor() const {
  return argument.find("as_tensor") != nullptr ? Pt2Json(argument)["as_tensor"]["name"].string() : "";
}

Pt2Program::Pt2Program() : rest_(with_entries(parse_json(empty_program, 10), {{"torch_version", libtorch_version}})) {}

Pt2Program::Pt2Program(Pt2Archive& archive, const State& weights)
    : rest_(with_each_dict(archive.program().value(), made_portable)) {
  const Pt2Json program(rest_);
  const Pt2Json module = program["graph_module"];
  inputs = ports_in(module["graph"]["inputs"], module["signature"]["input_specs"]);
  outputs = ports_in(module["graph"]["outputs"], module["signature"]["output_specs"]);
  for (const Pt2Json& node : module["graph"]["nodes"].items()) nodes.push_back(node.value());
  for (const auto& [name, type] : module["graph"]["tensor_values"].entries()) types_.emplace(name, type.value());
  for (const Pt2Json& guard : program.has("guards_code") ? program["guards_code"].items() : std::vector<Pt2Json>())
    guards.push_back(guard.string());
  takes_doubles = inputs_taking_doubles(module);

  const Pt2Tree arguments = Pt2Tree::of_program(module, "in_spec");
  positional = arguments.children.at(0);
  keyword = arguments.children.at(1);
  if (const Pt2Json signature = module["module_call_graph"].items().at(0)["signature"];
      signature.has("forward_arg_names")) {
    for (const Pt2Json& name : signature["forward_arg_names"].items()) positional.keys.push_back(name.string());
    positional.keys.resize(positional.keys.size() < positional.children.size() ? 0 : positional.children.size());
  }
  results = Pt2Tree::of_program(module, "out_spec");
  const std::vector<std::string> names = results.leaf_names();
  for (std::size_t next = 0; Port& output : outputs) {
    if (output.is_users()) output.name = names.at(next++);
  }

  for (const auto& [name, is_parameter] : archive.weights()) {
    // One that only this file has is of no use to its graph, or the model could not have been loaded.
    if (const State* values = weights.find(name))
      this->weights.push_back(
          {name, values->as<at::Tensor>(), is_parameter, archive.metadata(name)["requires_grad"].flag()});
  }
  for (const Port& input : inputs) {
    const auto [kind, fields] = Pt2Json(input.spec).choice();
    if (kind != "tensor_constant" && (kind != "buffer" || fields["persistent"].flag())) continue;
    const std::string& name = fields[kind + "_name"].string();
    constants.push_back({.name = name, .values = archive.read(name), .is_buffer = kind == "buffer"});
  }
}

Value Pt2Program::graph() const {
  std::set<std::string> names;
  for (const Port& input : inputs) names.insert(value_names({Pt2Json(input.argument)}).at(0));
  for (const Value& node : nodes) {
    for (std::string& name : value_names(Pt2Json(node)["outputs"].items())) names.insert(std::move(name));
  }
  const auto in_use = [&](Value::Dict values) {
    std::erase_if(values, [&](const auto& value) { return !names.contains(value.first); });
    return values;
  };
  const Pt2Json earlier = Pt2Json(rest_)["graph_module"]["graph"];
  Value::Dict entries{{"inputs", column_of(inputs, &Port::argument)},
                      {"outputs", column_of(outputs, &Port::argument)},
                      {"nodes", nodes},
                      {"tensor_values", in_use({types_.begin(), types_.end()})}};
  for (const char* numbers : {"sym_int_values", "sym_bool_values", "sym_float_values"})
    entries.emplace_back(numbers, in_use(*earlier[numbers].value().get_if<Value::Dict>()));
  return with_entries(earlier.value(), std::move(entries));
}

// The signatures of the layers name values, which may be gone.
Value Pt2Program::call_graph() const {
  Value::List names(positional.keys.begin(), positional.keys.end());
  names.insert(names.end(), keyword.keys.begin(), keyword.keys.end());
  const Value signature =
      Value::Dict{{"inputs", Value::List()},
                  {"outputs", Value::List()},
                  {"in_spec", Pt2Tree{.type = Pt2Tree::tuple, .children = {positional, keyword}}.spec()},
                  {"out_spec", results.spec()},
                  {"forward_arg_names", positional.keys.size() == positional.children.size() ? names : Value()}};
  Value::List entries;
  for (const Pt2Json& entry : Pt2Json(rest_)["graph_module"]["module_call_graph"].items())
    entries.push_back(with_entries(entry.value(), {{"signature", entries.empty() ? signature : Value()}}));
  return entries;
}

Value Pt2Program::document() const {
  const Value whole_graph = graph();
  const Value signature =
      Value::Dict{{"input_specs", column_of(inputs, &Port::spec)}, {"output_specs", column_of(outputs, &Port::spec)}};
  const Value module = with_entries(Pt2Json(rest_)["graph_module"].value(),
                                    {{"graph", whole_graph},
                                     {"signature", signature},
                                     {"module_call_graph", call_graph()},
                                     {"metadata", Value::Dict{{takes_doubles_key, join(takes_doubles, ",")}}}});
  return with_entries(rest_, {{"graph_module", module},
                              {"range_constraints", ranges_in_use(Pt2Json(rest_)["range_constraints"], whole_graph)},
                              {"guards_code", Value::List(guards.begin(), guards.end())}});
}

std::vector<std::string> Pt2Program::input_names() const {
  std::vector<std::string> names;
  for (const Port& input : inputs) {
    if (input.is_users() && !input.tensor().empty()) names.push_back(input.tensor());
  }
  return names;
}

Pt2Program::Type Pt2Program::type_of(const std::string& tensor) const {
  const Pt2Json metadata(types_.at(tensor));
  return {metadata["dtype"].dtype(), *metadata["sizes"].value().get_if<Value::List>()};
}

Value Pt2Program::add_batch_size() {
  const Value range = Value::Dict{{"min_val", least_example_size}, {"max_val", {}}};
  rest_ = with_entries(rest_, {{"range_constraints", Value::Dict{{"s0", range}}}});
  return varying_size("Symbol('s0', positive=True, integer=True)", least_example_size);
}

void Pt2Program::add_input(const std::string& name, const Type& type) {
  set_type(name, type);
  inputs.push_back({tensor_argument(name), argument_as("user_input", argument_as("arg", tensor_argument(name)))});
  positional.keys.push_back(name);
  positional.children.emplace_back();
}

Pt2Program::Port Pt2Program::output_of(const std::string& tensor, std::string name) {
  return {tensor_argument(tensor), argument_as("user_output", argument_as("arg", tensor_argument(tensor))),
          std::move(name)};
}

std::string Pt2Program::fresh_name(const std::string& stem) const {
  std::string plain = "fulgur_" + stem;
  std::ranges::replace(plain, '.', '_');
  std::string name = plain;
  for (int count = 1; types_.contains(name); ++count) name = text("{}_{}", plain, count);
  return name;
}

std::string Pt2Program::add_weight(Stored weight) {
  const std::string name = fresh_name(weight.name);
  const std::string kind = weight.is_parameter ? "parameter" : "buffer";
  Value::Dict fields{{"arg", argument_as("name", name)}, {kind + "_name", weight.name}};
  if (!weight.is_parameter) fields.emplace_back("persistent", true);
  // PyTorch lists the parameters, then the buffers, and then the rest.
  const auto comes_later = [&](const Port& input) { return !input.spec.find("parameter") && !input.spec.find(kind); };
  inputs.insert(std::ranges::find_if(inputs, comes_later), {tensor_argument(name), argument_as(kind, fields)});
  types_[name] = Type::of(weight.values).metadata(weight.requires_grad);
  weights.push_back(std::move(weight));
  return name;
}

std::string Pt2Program::call(const std::string& op, const Value::List& arguments, const Type& result) {
  constexpr int by_position = 1;
  constexpr int by_keyword = 2;
  const std::string target = text("{}aten.{}", op_prefix, op);
  const std::vector<c10::Argument> formals = find_op(target).value().schema().arguments();
  Value::List named;
  for (const Value& argument : arguments) {
    const c10::Argument& formal = formals.at(named.size());
    named.emplace_back(Value::Dict{
        {"name", formal.name()}, {"arg", argument}, {"kind", formal.kwarg_only() ? by_keyword : by_position}});
  }
  const std::string name = fresh_name(split_last(op).first);
  set_type(name, result);
  nodes.emplace_back(Value::Dict{{"target", target},
                                 {"inputs", std::move(named)},
                                 {"outputs", Value::List{tensor_argument(name)}},
                                 {"metadata", Value::Dict()},
                                 {"name", name}});
  return name;
}

void Pt2Program::replace_uses(const std::string& tensor, const std::string& other) {
  const Value old = argument_as("name", tensor);
  const auto rename = [&](const Value& dict) { return dict == old ? argument_as("name", other) : dict; };
  for (Value& node : nodes) {
    Value::List arguments;
    // A graph within a node has names of its own.
    for (const Pt2Json& input : Pt2Json(node)["inputs"].items())
      arguments.push_back(input["arg"].has("as_graph") ? input.value() : with_each_dict(input.value(), rename));
    node = with_entries(node, {{"inputs", std::move(arguments)}});
  }
  for (Port& output : outputs) {
    if (output.is_users() && output.tensor() == tensor) output = output_of(other, output.name);
  }
}

void Pt2Program::put_first(const std::string& tensor, const std::function<std::string()>& prepare) {
  Value::List later = std::exchange(nodes, {});
  const std::string prepared = prepare();
  Value::List first = std::exchange(nodes, std::move(later));
  replace_uses(tensor, prepared);
  nodes.insert(nodes.begin(), first.begin(), first.end());
}

}  // namespace fulgur::detail
