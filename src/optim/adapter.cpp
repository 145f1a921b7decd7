#include <fulgur/optim/adapter.h>

#include <torch/optim.h>

#include "base/messages.h"
#include "optim/archive.h"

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
  state["libtorch"] = detail::archive_of(*optimizer_);
  return state;
}

void Adapter::load_state_dict(const State& state) {
  const State* archive = state.find("libtorch");
  detail::require(archive != nullptr,
                  "Adapter: the state is not an adapted optimizer's. Resume with Fulgur's own optimizer of that name.");
  const Unpacked saved = unpack(state);
  if (archive->entries().empty())
    detail::warn("{} saves no state, so it starts anew. Override its save() and load().", name());
  detail::load_archive(*optimizer_, *archive);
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
