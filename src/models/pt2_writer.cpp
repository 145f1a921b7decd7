#include "models/pt2_writer.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/text.h"
#include "config/json.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

State example_input(const Pt2Program& program, const Pt2Program::Port& input) {
  if (const std::string name = input.tensor(); !name.empty()) {
    const Pt2Program::Type type = program.type_of(name);
    return at::zeros(type.example_sizes(), type.dtype);
  }
  const auto [kind, content] = Pt2Json(input.argument).choice();
  if (kind == "as_float") return content.number();
  return kind == "as_none" ? State() : State(content.value());
}

/// PyTorch's tools need inputs of the right shapes. Those of the export may be someone's data, so these are zeros.
std::string example_inputs(const Pt2Program& program) {
  std::vector<State> leaves;
  for (const Pt2Program::Port& input : program.inputs) {
    if (input.is_users()) leaves.push_back(example_input(program, input));
  }
  const Pt2Tree arguments{.type = Pt2Tree::tuple, .children = {program.positional, program.keyword}};
  std::string bytes;
  if (const std::optional<State> examples = arguments.filled_with(leaves))
    write_torch_zip(*examples, [&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace

Value Pt2Writer::add_tensors(const std::vector<Pt2Program::Stored>& tensors, const std::string& folder,
                             const std::string& stem) {
  Value::Dict config;
  for (const auto& [name, values, is_parameter, requires_grad, is_buffer] : tensors) {
    const at::Tensor dense = values.is_non_overlapping_and_dense() ? values : values.contiguous();
    // Empty tensors all have the same address.
    const std::string identity = folder + (values.numel() == 0 ? name : view_identity(values));
    const auto [written, is_new] =
        written_.try_emplace(identity, Written{text("{}_{}", stem, written_.size()), values});
    if (is_new) zip_.add(folder + written->second.record, bytes_of(dense));

    Value::List strides;
    std::ranges::transform(dense.strides(), std::back_inserter(strides), fixed_size);
    const Value metadata = with_entries(Pt2Program::Type::of(dense).metadata(requires_grad), {{"strides", strides}});
    config.emplace_back(name, Value::Dict{{"path_name", written->second.record},
                                          {"is_param", is_parameter},
                                          {"use_pickle", false},
                                          {"tensor_meta", metadata}});
  }
  return Value::Dict{{"config", std::move(config)}};
}

void Pt2Writer::add(Pt2Part part, const Pt2Program& program) {
  const Pt2Records records = records_of(part);
  add(records.weights, add_tensors(program.weights, Pt2Records::weights_folder, "weight"));
  add(records.constants, add_tensors(program.constants, Pt2Records::constants_folder, "tensor"));
  add(records.program, program.document());
  if (part == Pt2Part::Model) zip_.add("data/sample_inputs/model.pt", example_inputs(program));
}

void Pt2Writer::add(const std::string& record, const Value& json) { zip_.add(record, to_json(json)); }

void Pt2Writer::finish() {
  zip_.add("archive_format", "pt2");
  zip_.add("archive_version", "0");
  zip_.add(".data/version", "6\n");
  zip_.add("byteorder", "little");
  zip_.finish();
}

}  // namespace fulgur::detail
