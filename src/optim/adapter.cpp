#include <fulgur/optim/adapter.h>

#include <set>
#include <sstream>

#include <torch/optim.h>
#include <torch/script.h>
#include <torch/serialize/archive.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur::optim {
namespace {

namespace to = torch::optim;

to::OptimizerOptions& options_of(to::Optimizer& optimizer, std::size_t group) {
  return optimizer.param_groups().at(group).options();
}

/// `field(options)` if they are one of `Known`, and otherwise null.
template <class... Known>
double* find_field(to::OptimizerOptions& options, const auto& field) {
  double* found = nullptr;
  const auto try_as = [&](auto* known) {
    if (known) found = &field(*known);
  };
  (try_as(dynamic_cast<Known*>(&options)), ...);
  return found;
}

double* momentum_field(to::OptimizerOptions& options) {
  double* beta = find_field<to::AdamOptions, to::AdamWOptions>(
      options, [](auto& known) -> double& { return std::get<0>(known.betas()); });
  return beta ? beta : find_field<to::SGDOptions, to::RMSpropOptions>(options, [](auto& known) -> double& {
    return known.momentum();
  });
}

double* weight_decay_field(to::OptimizerOptions& options) {
  return find_field<to::AdagradOptions, to::AdamOptions, to::AdamWOptions, to::RMSpropOptions, to::SGDOptions>(
      options, [](auto& known) -> double& { return known.weight_decay(); });
}

std::optional<double> value_of(const double* field) { return field ? std::optional(*field) : std::nullopt; }

/// LBFGS keeps undefined tensors in a scratch list, which its own save() then fails on.
void fill_lbfgs_scratch(to::Optimizer& optimizer) {
  for (const auto& [key, state] : optimizer.state()) {
    auto* lbfgs = dynamic_cast<to::LBFGSParamState*>(state.get());
    if (!lbfgs || !lbfgs->al()) continue;
    std::ranges::replace_if(*lbfgs->al(), std::not_fn(&at::Tensor::defined), at::zeros({}));
  }
}

// A LibTorch optimizer shows its state only through TorchScript archives, and loading one of those can run code. So
// checkpoints hold the archive's values, and the only archives ever loaded are those made here.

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
  detail::require(value.isModule(),
                  "Adapter: can't save a {} of the optimizer. Make its save() write tensors and numbers.",
                  value.tagKind());
  return entries_of(value.toModule());
}

State entries_of(const torch::jit::Module& archive) {
  std::set<std::string> parameters;
  for (const auto& [name, tensor] : archive.named_parameters(/*recurse=*/false)) parameters.insert(name);
  State::Dict entries;
  for (const auto& [name, value] : archive.named_attributes(/*recurse=*/false)) {
    if (name == "training" || name == "_is_full_backward_hook") continue;  // Every TorchScript module has these.
    entries.emplace_back(detail::text("{}{}", parameters.contains(name) ? parameter_mark : "", name), state_of(value));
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
    const std::string name = detail::key_text(key);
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

State archive_of(const to::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  optimizer.save(archive);
  std::stringstream bytes;
  archive.save_to(bytes);
  return entries_of(torch::jit::load(bytes, at::Device(at::kCPU)));
}

void load_archive(to::Optimizer& optimizer, const State& archive) {
  torch::serialize::OutputArchive rebuilt(std::make_shared<torch::jit::CompilationUnit>());
  fill(rebuilt, archive);
  std::stringstream bytes;
  rebuilt.save_to(bytes);
  torch::serialize::InputArchive input;
  input.load_from(bytes, optimizer.param_groups().front().params().front().device());
  optimizer.load(input);
}

}  // namespace

Adapter::Adapter(std::shared_ptr<to::Optimizer> optimizer) : optimizer_(std::move(optimizer)) {
  detail::require(optimizer_ != nullptr, "Adapter: the optimizer is null. Create it with std::make_shared.");
  for (const auto& group : optimizer_->param_groups()) add_group(group.params(), {});
}

void Adapter::add_param_group_with_lr(std::vector<at::Tensor> params, double lr, std::string group_name) {
  add_group(std::move(params), std::move(group_name));
  optimizer_->add_param_group({param_groups().back().params, optimizer_->param_groups().front().options().clone()});
  set_lr(param_groups().size() - 1, lr);
}

std::string Adapter::name() const {
  const to::Optimizer& adapted = *optimizer_;
  return detail::short_type_name(typeid(adapted));
}

double Adapter::lr(std::size_t group) const { return options_of(*optimizer_, group).get_lr(); }

void Adapter::set_lr(std::size_t group, double lr) { options_of(*optimizer_, group).set_lr(lr); }

std::optional<double> Adapter::momentum(std::size_t group) const {
  return value_of(momentum_field(options_of(*optimizer_, group)));
}

void Adapter::set_momentum(std::size_t group, double momentum) {
  if (double* field = momentum_field(options_of(*optimizer_, group))) *field = momentum;
}

std::optional<double> Adapter::weight_decay(std::size_t group) const {
  return value_of(weight_decay_field(options_of(*optimizer_, group)));
}

State Adapter::state_dict() const {
  std::vector<Value> options;
  options.reserve(param_groups().size());
  for (std::size_t group = 0; group < param_groups().size(); ++group)
    options.emplace_back(Value::Dict{{"lr", lr(group)}});
  State state = pack(options, {});
  fill_lbfgs_scratch(*optimizer_);
  state["libtorch"] = archive_of(*optimizer_);
  return state;
}

void Adapter::load_state_dict(const State& state) {
  const State* archive = state.find("libtorch");
  detail::require(archive != nullptr,
                  "Adapter: the state is not an adapted optimizer's. Resume with Fulgur's own optimizer of that name.");
  const Unpacked saved = unpack(state);
  if (archive->entries().empty())
    detail::warn("{} saves no state, so it starts anew. Override its save() and load().", name());
  load_archive(*optimizer_, *archive);
  // What a group lists beside the archive has the last word.
  for (std::size_t group = 0; group < saved.options.size(); ++group) {
    const State listed(saved.options[group]);
    set_lr(group, listed.at("lr").as<double>());
    if (const State* momentum = listed.find("momentum")) set_momentum(group, momentum->as<double>());
    if (double* decay = weight_decay_field(options_of(*optimizer_, group)); decay && listed.find("weight_decay"))
      *decay = listed.at("weight_decay").as<double>();
  }
}

bool Adapter::searches_line() const { return dynamic_cast<to::LBFGS*>(optimizer_.get()) != nullptr; }

void Adapter::minimize(const Closure& closure) {
  bool called = false;
  optimizer_->step([&] {
    called = true;
    at::Tensor loss = closure();
    detail::require(loss.defined() || !searches_line(),
                    "LBFGS: a step had no loss to search along. Return a loss from every training_step, or in manual "
                    "optimization pass step() a closure that returns it.");
    return loss;
  });
  if (!called) detail::fail("{}: step() didn't call its closure, so nothing was trained. Call it first.", name());
}

}  // namespace fulgur::optim
