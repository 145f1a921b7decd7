#include "optim/archive.h"

#include <set>
#include <sstream>

#include <torch/optim/optimizer.h>
#include <torch/script.h>
#include <torch/serialize/archive.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// An archive tells parameters from other tensors when they are read.
constexpr std::string_view parameter_mark = "parameter:";

State state_of(const c10::IValue& value);
State entries_of(const torch::jit::Module& archive);

State::List states_of(c10::ArrayRef<c10::IValue> values) {
  State::List items;
  for (const c10::IValue& value : values) items.push_back(state_of(value));
  return items;
}

State state_of(const c10::IValue& value) {
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isTensor()) return value.toTensor();
  if (value.isTensorList()) return states_of(value.toListRef());
  if (value.isTuple()) return State::Tuple{states_of(value.toTupleRef().elements())};
  require(value.isModule(), "Adapter: can't save a {} of the optimizer. Make its save() write tensors and numbers.",
          value.tagKind());
  return entries_of(value.toModule());
}

State entries_of(const torch::jit::Module& archive) {
  std::set<std::string> parameters;
  for (const auto& [name, tensor] : archive.named_parameters(/*recurse=*/false)) parameters.insert(name);
  State::Dict entries;
  for (const auto& [name, value] : archive.named_attributes(/*recurse=*/false)) {
    if (name == "training" || name == "_is_full_backward_hook") continue;  // Every TorchScript module has these.
    entries.emplace_back(text("{}{}", parameters.contains(name) ? parameter_mark : "", name), state_of(value));
  }
  return entries;
}

c10::IValue ivalue_of(const State& state) {
  if (state.is_null()) return {};
  if (const auto* flag = state.get_if<bool>()) return *flag;
  if (const auto* whole = state.get_if<std::int64_t>()) return *whole;
  if (const auto* real = state.get_if<double>()) return *real;
  if (const auto* string = state.get_if<std::string>()) return *string;
  if (const auto* tensor = state.get_if<at::Tensor>()) return *tensor;
  if (const auto* tuple = state.get_if<State::Tuple>()) {
    std::vector<c10::IValue> elements;
    std::ranges::transform(tuple->items, std::back_inserter(elements), ivalue_of);
    return c10::ivalue::Tuple::create(std::move(elements));
  }
  c10::List<at::Tensor> tensors;
  for (const State& item : state.items()) tensors.push_back(item.is_null() ? at::Tensor() : item.as<at::Tensor>());
  return tensors;
}

void fill(torch::serialize::OutputArchive& archive, const State& state) {
  for (const auto& [key, value] : state.entries()) {
    const std::string name = key_text(key);
    if (name.starts_with(parameter_mark)) {
      archive.write(name.substr(parameter_mark.size()), value.as<at::Tensor>());
    } else if (value.get_if<State::Dict>()) {
      torch::serialize::OutputArchive nested(archive.compilation_unit());
      fill(nested, value);
      archive.write(name, nested);
    } else {
      archive.write(name, ivalue_of(value));
    }
  }
}

}  // namespace

State archive_of(const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  optimizer.save(archive);
  std::stringstream bytes;
  archive.save_to(bytes);
  return entries_of(torch::jit::load(bytes, at::Device(at::kCPU)));
}

void load_archive(torch::optim::Optimizer& optimizer, const State& archive) {
  torch::serialize::OutputArchive rebuilt(std::make_shared<torch::jit::CompilationUnit>());
  fill(rebuilt, archive);
  std::stringstream bytes;
  rebuilt.save_to(bytes);
  torch::serialize::InputArchive input;
  input.load_from(bytes, optimizer.param_groups().front().params().front().device());
  optimizer.load(input);
}

}  // namespace fulgur::detail
