#include "supervised/inference_program.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "models/access.h"
#include "models/pt2_passes.h"
#include "state/dtypes.h"
#include "state/tree.h"
#include "supervised/placing.h"

namespace fulgur::detail {
namespace {

/// Writes calls into a program, whose tensors it refers to by their names in the graph.
class CallWriter {
 public:
  using Type = Pt2Program::Type;

  CallWriter(Pt2Program& program, const State& weights) : program_(program), weights_(weights) {}

  Type type_of(const std::string& x) const { return program_.type_of(x); }

  /// One of the module's, which keeps its name.
  std::string weight(const at::Tensor& tensor, bool is_parameter = false) {
    const auto is_it = [&](const auto& entry) {
      return view_identity(entry.second.template as<at::Tensor>()) == view_identity(tensor);
    };
    const std::string name = key_text(std::ranges::find_if(weights_.entries(), is_it)->first);
    return program_.add_weight({name, tensor.detach(), is_parameter, is_parameter});
  }

  std::string call(const std::string& op, const std::string& x, Value::List others, const Type& result) {
    others.insert(others.begin(), tensor_argument(x));
    return program_.call(op, others, result);
  }

  /// The result is like `x`.
  std::string call(const std::string& op, const std::string& x, Value::List others = {}) {
    return call(op, x, std::move(others), type_of(x));
  }

  std::string to(const std::string& x, at::ScalarType dtype) {
    return call("to.dtype", x, {dtype_argument(dtype)}, {dtype, type_of(x).sizes});
  }

  std::string type_as(const std::string& x, const std::string& other) {
    return call("type_as.default", x, {tensor_argument(other)}, {type_of(other).dtype, type_of(x).sizes});
  }

  /// `sizes` may start with -1, for the first size of `x`.
  std::string reshape(const std::string& x, at::IntArrayRef sizes) {
    Type result = type_of(x);
    result.sizes.resize(sizes.size());
    for (std::size_t i = sizes.front() < 0 ? 1 : 0; i < sizes.size(); ++i) result.sizes[i] = fixed_size(sizes[i]);
    return call("reshape.default", x, {argument_as("as_ints", Value::List(sizes.begin(), sizes.end()))}, result);
  }

  /// A graph can't ask for a tensor's type, but a product has the wider one: float32, unless `x` is float64.
  std::string floating(const std::string& x) {
    const Type one{at::kFloat, {fixed_size(1)}};
    const std::string factor =
        call("new_ones.default", x, {argument_as("as_ints", Value::List{1}), dtype_argument(at::kFloat)}, one);
    return call("mul.Tensor", x, {tensor_argument(factor)},
                {at::promoteTypes(type_of(x).dtype, at::kFloat), type_of(x).sizes});
  }

  /// As `Scaler::beside`, for a floating `x`.
  Value beside(const std::string& x, const at::Tensor& numbers) {
    const at::Tensor shaped = Scaler::beside(at::empty(type_of(x).example_sizes(), at::kMeta), numbers);
    const std::string alike = type_as(weight(numbers), x);
    return tensor_argument(shaped.dim() > 1 ? reshape(alike, shaped.sizes()) : alike);
  }

 private:
  static Value dtype_argument(at::ScalarType dtype) { return argument_as("as_scalar_type", pt2_number(dtype)); }

  Pt2Program& program_;
  const State& weights_;
};

Pt2Program program_of(const Mlp& mlp, const State& weights) {
  Pt2Program program;
  CallWriter calls(program, weights);
  const Value batch = program.add_batch_size();
  const at::ScalarType dtype = mlp.layers().front().weight.scalar_type();
  const auto rows_of = [&](std::int64_t width) { return Pt2Program::Type{dtype, {batch, fixed_size(width)}}; };
  program.add_input(mlp.input_names.front(), rows_of(mlp.sizes()->inputs));
  std::string x = calls.to(mlp.input_names.front(), dtype);
  for (const Mlp::Layer& layer : mlp.layers()) {
    const Value::List parameters{tensor_argument(calls.weight(layer.weight, /*is_parameter=*/true)),
                                 tensor_argument(calls.weight(layer.bias, /*is_parameter=*/true))};
    x = calls.call("linear.default", x, parameters, rows_of(layer.weight.size(0)));
    if (&layer != &mlp.layers().back()) x = calls.call(mlp.activation() + ".default", x);
  }
  const bool has_several = mlp.sizes()->outputs.size() > 1;
  for (std::int64_t start = 0; std::vector<std::int64_t> shape : mlp.sizes()->outputs) {
    const std::int64_t width = c10::multiply_integers(shape);
    const Value::List columns{fixed_size(1), fixed_size(start), fixed_size(start + width)};
    const std::string part = has_several ? calls.call("slice.Tensor", x, columns, rows_of(width)) : x;
    shape.insert(shape.begin(), -1);
    program.outputs.push_back(Pt2Program::output_of(shape.size() == 2 ? part : calls.reshape(part, shape),
                                                    std::to_string(program.outputs.size())));
    start += width;
  }
  if (has_several) program.results = {.type = Pt2Tree::tuple, .children = std::vector<Pt2Tree>(program.outputs.size())};
  return program;
}

Pt2Program program_of(const LoadedModel& model, const State& weights) {
  const std::vector<ModelFile> files = LoadedModelAccess::files(model);
  Pt2Program program = files.back().program(weights);
  loosen_layouts(program);
  if (files.size() == 1) {
    switch_to_evaluation(program, LoadedModelAccess::written_buffers(model));
    return program;
  }
  // The two files have one tensor for each buffer.
  for (const Pt2Program::Stored& first : files.front().program(weights).constants) {
    const auto same = std::ranges::find(program.constants, first.name, &Pt2Program::Stored::name);
    if (same != program.constants.end() && first.is_buffer) same->values = first.values;
  }
  return program;
}

/// As `ColumnEncoder::apply`.
std::string encoded(CallWriter& calls, const std::string& table, const ColumnEncoder& encoder) {
  Pt2Program::Type type = calls.type_of(table);
  type.sizes.at(1) = fixed_size(encoder.columns.numel());
  const Pt2Program::Type flags{at::kBool, type.sizes};
  const std::string categories = calls.weight(encoder.categories);
  const std::string cells =
      calls.call("index_select.default", table, {fixed_size(1), tensor_argument(calls.weight(encoder.columns))}, type);
  const std::string is_gap = calls.call("isnan.default", cells, {}, flags);
  const std::string filled = calls.call("masked_fill.Scalar", cells, {tensor_argument(is_gap), fixed_size(0)});
  const std::string is_own = calls.call("eq.Tensor", cells, {tensor_argument(calls.type_as(categories, cells))}, flags);
  const std::string is_number =
      calls.call("lt.Scalar", categories, {fixed_size(0)}, {at::kBool, calls.type_of(categories).sizes});
  return calls.call("where.self", is_number, {tensor_argument(filled), tensor_argument(calls.type_as(is_own, cells))},
                    type);
}

/// As `Normalization::apply`. Returns a tensor of the type that results get: float64 if the first such input is.
std::string prepare_inputs(Pt2Program& program, CallWriter& calls, const Normalization& normalization) {
  std::string first;
  const std::vector<std::string> names = program.input_names();
  // Each goes before the others.
  for (const auto& [place, scaler] : normalization.inputs() | std::views::reverse) {
    const std::string& input = names.at(place);
    const ColumnEncoder* encoder = place == normalization.inputs().begin()->first ? normalization.encoder() : nullptr;
    const Pt2Program::Type wanted = program.type_of(input);
    Pt2Program::Type raw{at::promoteTypes(wanted.dtype, at::kFloat), wanted.sizes};
    if (encoder != nullptr) raw.sizes.at(1) = fixed_size(scaler->mean.numel());
    program.set_type(input, raw);
    program.takes_doubles.push_back(input);
    program.put_first(input, [&, &scaler = scaler] {
      first = calls.floating(input);
      const std::string centred = calls.call("sub.Tensor", first, {calls.beside(first, scaler->mean)});
      const std::string scaled = calls.call("div.Tensor", centred, {calls.beside(first, scaler->scale)});
      return calls.to(encoder != nullptr ? encoded(calls, scaled, *encoder) : scaled, wanted.dtype);
    });
  }
  return first;
}

/// Tensors without values, for the code that chooses among a model's outputs.
ModelOutputs outline_of_outputs(const Pt2Program& program) {
  ModelOutputs outputs;
  for (const Pt2Program::Port& output : program.outputs) {
    if (!output.is_users() || output.tensor().empty()) continue;
    const Pt2Program::Type type = program.type_of(output.tensor());
    outputs.insert(output.name, at::empty(type.example_sizes(), at::dtype(type.dtype).device(at::kMeta)));
  }
  return outputs;
}

/// As `Network::in_own_units`.
void restore_units(Pt2Program& program, CallWriter& calls, const Normalization& normalization,
                   const std::string& like) {
  if (normalization.targets().empty()) return;
  const ModelOutputs outputs = outline_of_outputs(program);
  const std::vector<std::size_t> places = scored_outputs(outputs, normalization.targets().rbegin()->first + 1);
  for (const auto& [target, scaler] : normalization.targets()) {
    Pt2Program::Port& output =
        *std::ranges::find(program.outputs, outputs[places[target]].key(), &Pt2Program::Port::name);
    const std::string scaled = like.empty() ? calls.floating(output.tensor()) : calls.type_as(output.tensor(), like);
    const Value mean = calls.beside(scaled, scaler->mean);
    const Value::List arguments{mean, tensor_argument(scaled), calls.beside(scaled, scaler->scale)};
    output = Pt2Program::output_of(program.call("addcmul.default", arguments, program.type_of(scaled)), output.name);
  }
}

/// The input that has the `target`'s name, or a usual one for labels. Empty if there is none.
std::string labels_among(std::vector<std::string> inputs, const std::string& target) {
  // Otherwise the target takes the first place that is free.
  inputs.insert(inputs.begin(), "");
  const std::vector<at::Tensor> placed =
      placed_inputs({.target = at::zeros({}), .target_name = target}, inputs, /*takes_target=*/true);
  return inputs.at(std::ranges::find(placed, true, &at::Tensor::defined) - placed.begin());
}

void drop_own_loss(Pt2Program& program, const std::string& labels) {
  std::string scores;
  for (const auto& output : outline_of_outputs(program)) {
    if (output->dim() > 0 && (scores.empty() || output.key() == "logits")) scores = output.key();
  }
  drop_losses(program, labels, scores);
}

/// Zeros and ones are tokens, classes, masks and categories alike.
torch::OrderedDict<std::string, at::Tensor> made_up_inputs(const Pt2Program& program,
                                                           const Normalization& normalization) {
  torch::OrderedDict<std::string, at::Tensor> inputs;
  for (const std::string& name : program.input_names()) {
    const Pt2Program::Type type = program.type_of(name);
    const std::vector<std::int64_t> sizes = type.example_sizes();
    const at::Tensor values = at::arange(c10::multiply_integers(sizes)).remainder(5).ne(2).view(sizes);
    const auto scaler = normalization.inputs().find(std::ssize(inputs));
    const bool is_scaled = scaler != normalization.inputs().end();
    at::Tensor input = is_scaled ? scaler->second->undo(values.to(at::kDouble)) : values.to(type.dtype);
    if (is_scaled && normalization.encoder() != nullptr) input[0].fill_(std::numeric_limits<double>::quiet_NaN());
    inputs.insert(name, std::move(input));
  }
  return inputs;
}

}  // namespace

InferenceProgram::InferenceProgram(const Network& network, const State& weights, const std::string& target)
    : program(network.mlp() ? program_of(*network.mlp(), weights) : program_of(network.model(), weights)) {
  CallWriter calls(program, weights);
  restore_units(program, calls, network.normalization(), prepare_inputs(program, calls, network.normalization()));
  examples = made_up_inputs(program, network.normalization());
  const std::string labels = labels_among(program.input_names(), target);
  if (network.loss() == nullptr || !labels.empty()) drop_own_loss(program, labels);
  drop_unused(program);
  program.results.make_plain();
  // Training goes on from these too.
  for (const auto& [key, value] : weights.entries()) {
    if (std::ranges::count(program.weights, key_text(key), &Pt2Program::Stored::name) == 0)
      program.weights.push_back({key_text(key), value.as<at::Tensor>()});
  }
}

}  // namespace fulgur::detail
