#include "inspect.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/terminal.h"
#include "base/text.h"
#include "config/json.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/mapped_file.h"

namespace fulgur::tool {
namespace {

using detail::text;

/// Takes a million elements at a time, in the order in which they lie in the file.
double sum_in_pieces(const at::Tensor& tensor, detail::MappedFile& file) {
  constexpr std::int64_t piece = 1 << 20;
  if (tensor.numel() <= piece) {
    file.has_read(tensor.nbytes());
    return (tensor.is_complex() ? at::real(tensor) : tensor).to(at::kDouble).sum().item<double>();
  }
  const at::Tensor squeezed = tensor.squeeze();
  const at::IntArrayRef strides = squeezed.strides();
  const std::int64_t outermost = std::ranges::max_element(strides) - strides.begin();
  const std::int64_t slices = std::max<std::int64_t>(piece / (squeezed.numel() / squeezed.size(outermost)), 1);
  double sum = 0;
  for (const at::Tensor& part : squeezed.split(slices, outermost)) sum += sum_in_pieces(part, file);
  return sum;
}

/// The sum of the real parts, or NaN for types such as bit fields, whose elements are not numbers.
double sum_of(const at::Tensor& tensor, detail::MappedFile& file) try {
  return sum_in_pieces(tensor.is_sparse() ? tensor._values() : detail::fetched(tensor), file);
} catch (const c10::Error&) {
  return std::numeric_limits<double>::quiet_NaN();
}

bool has_tensors(const State& state) {
  bool found = false;
  detail::for_each_tensor(state,
                          [&](const std::string&, const at::Tensor& tensor) { found = found || tensor.dim() > 0; });
  return found;
}

void list_values(const State& state, const std::string& path, std::string& lines) {
  const auto* entries = state.get_if<State::Dict>();
  if (entries && !entries->empty()) {
    for (const auto& [key, value] : *entries)
      list_values(value, (path.empty() ? "" : path + '/') + detail::key_text(key), lines);
  } else if (!has_tensors(state) && !state.get_if<at::Tensor>()) {
    const auto* real = state.get_if<double>();
    const std::string value = real ? detail::decimal(*real) : detail::to_json(state.as<Value>());
    lines += detail::printable(
                 text("{}: {:.100}{}", path.empty() ? "value" : path, value, value.size() > 100 ? "..." : "")) +
             '\n';
  }
}

std::string tensor_table(const State& state, detail::MappedFile& file) {
  std::vector<std::vector<std::string>> rows{{"Tensor", "Type", "Shape", "Sum"}};
  std::int64_t elements = 0;
  detail::for_each_tensor(state, [&](const std::string& path, const at::Tensor& tensor) {
    rows.push_back({path, detail::python_name(tensor.scalar_type()), text("{}", tensor.sizes()),
                    text("{:.6g}", sum_of(tensor, file))});
    elements += tensor.numel();
  });
  if (rows.size() == 1) return "No tensors\n";
  return text("{}{} tensors, {} elements\n", detail::table(rows, "<<<>"), rows.size() - 1, elements);
}

/// A checkpoint without its bookkeeping.
State highlights(State checkpoint) {
  if (const State* own = checkpoint.find("fulgur")) {
    const State kept =
        State::Dict{{"format", own->at("format")}, {"resumes_exactly", own->find("training") != nullptr}};
    checkpoint["fulgur"] = kept;
  }
  if (const State* optimizers = checkpoint.find("optimizer_states")) {
    State::Dict groups;
    for (const State& optimizer : optimizers->items()) {
      for (State group : optimizer.at("param_groups").items()) {
        group.erase("params");
        groups.emplace_back(groups.size(), std::move(group));
      }
    }
    checkpoint["param_groups"] = groups;
  }
  for (const char* key : {"callbacks", "loops", "lr_schedulers", "optimizer_states"}) checkpoint.erase(key);
  return checkpoint;
}

}  // namespace

std::string summary(const std::filesystem::path& path) {
  detail::MappedFile file(path);
  const State state = detail::read_state_file(path, detail::Contents::All, &file);
  const State shown = state.find("state_dict") && state.find("pytorch-lightning_version") ? highlights(state) : state;
  std::string lines;
  list_values(shown, "", lines);
  return lines + (lines.empty() ? "" : "\n") + tensor_table(shown, file);
}

std::string json_summary(const std::filesystem::path& path) {
  detail::MappedFile file(path);
  const State state = detail::read_state_file(path, detail::Contents::All, &file);
  Value::Dict tensors;
  detail::for_each_tensor(state, [&](const std::string& path, const at::Tensor& tensor) {
    tensors.emplace_back(path, Value::Dict{{"dtype", detail::python_name(tensor.scalar_type())},
                                           {"shape", detail::to_value(tensor.sizes().vec())},
                                           {"sum", sum_of(tensor, file)}});
  });
  return detail::to_json(Value::Dict{{"tensors", std::move(tensors)}}, 2) + '\n';
}

}  // namespace fulgur::tool
