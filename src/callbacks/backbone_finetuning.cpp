#include <fulgur/callbacks/backbone_finetuning.h>

#include <algorithm>
#include <unordered_set>

#include "base/messages.h"
#include "callbacks/batch_norms.h"
#include "core/monitor.h"
#include "distributed/replica.h"
#include "libtorch/tensors.h"
#include "optim/access.h"
#include "optim/gradients.h"

namespace fulgur {
namespace {

constexpr std::string_view backbone_finetuning = "BackboneFinetuning";

torch::nn::Module& submodule(Context& context, const std::string& path) {
  const auto all = context.module().named_modules("", /*include_self=*/false);
  if (const auto* found = all.find(path)) return **found;
  detail::fail("{}: the module has no submodule {:?}. Set backbone to a name given to register_module: {}.{}",
               backbone_finetuning, path, detail::join(context.module().named_children().keys()),
               detail::did_you_mean(path, all.keys()));
}

std::unordered_set<const void*> identities(const std::vector<at::Tensor>& tensors) {
  std::unordered_set<const void*> found;
  for (const at::Tensor& tensor : tensors) found.insert(detail::identity_of(tensor));
  return found;
}

/// The parameters that are frozen and unfrozen: all that can have a gradient, but for those of batch norms.
detail::NamedTensors main_parameters(torch::nn::Module& backbone) {
  std::unordered_set<const void*> of_norms;
  for (const detail::BatchNorm& norm : detail::batch_norms(backbone))
    of_norms.merge(identities(norm.layer->parameters()));
  detail::NamedTensors parameters = detail::distinct_parameters(backbone);
  std::erase_if(parameters, [&](const auto& named) {
    const at::Tensor& tensor = named.second;
    return of_norms.contains(detail::identity_of(tensor)) || !(tensor.is_floating_point() || tensor.is_complex());
  });
  return parameters;
}

std::unordered_set<const void*> optimized(const Context& context) {
  std::unordered_set<const void*> found;
  for (const auto& optimizer : context.optimization().optimizers())
    found.merge(identities(detail::parameters_of(*optimizer)));
  return found;
}

/// Out of the first group, if the optimizer lets go of them.
void take_out(optim::Optimizer& optimizer, const detail::NamedTensors& parameters) {
  std::unordered_set<const void*> unwanted;
  for (const auto& [name, parameter] : parameters) unwanted.insert(detail::identity_of(parameter));
  const std::vector<at::Tensor>& own = optimizer.param_groups().front().params;
  for (std::size_t index = own.size(); index-- > 0;) {
    if (unwanted.contains(detail::identity_of(own[index]))) detail::OptimizerAccess::remove_param(optimizer, index);
  }
}

/// The first group's rate, or where a warm-up starts from 0, the one that it rises to.
double head_lr_of(const optim::Optimizer& optimizer) {
  const Scalars& noted = optimizer.param_groups().front().scheduling;
  return optimizer.lr(0) == 0 && noted.contains("initial_lr") ? noted.at("initial_lr") : optimizer.lr(0);
}

}  // namespace

BackboneFinetuning::BackboneFinetuning(Options options) : options_(std::move(options)) {
  detail::require_at_least(backbone_finetuning, "backbone_initial_lr", options_.backbone_initial_lr.value_or(0), 0);
  detail::require_at_least(backbone_finetuning, "backbone_initial_ratio_lr", options_.backbone_initial_ratio_lr, 0);
  detail::require_at_least(backbone_finetuning, "lr_factor", options_.lr_factor, 0);
  detail::require_at_least(backbone_finetuning, "unfreeze_backbone_at_epoch", options_.unfreeze_backbone_at_epoch, 0);
}

void BackboneFinetuning::setup(Context& context, const Event&) {
  if (context.stage() != Stage::Fit) return;
  if (detail::starts_over(context)) lr_ = ratio_ = std::nullopt;
  torch::nn::Module& backbone = submodule(context, options_.backbone);
  for (const auto& [name, parameter] : main_parameters(backbone)) parameter.set_requires_grad(false);
  for (const detail::BatchNorm& norm : detail::batch_norms(backbone)) {
    for (const auto& [name, parameter] : detail::distinct_parameters(*norm.layer))
      parameter.set_requires_grad(options_.train_bn);
    if (!options_.train_bn) norm.layer->eval();
  }
}

void BackboneFinetuning::on_optimizers_configured(Context& context, const Event&) {
  detail::require(!context.optimization().optimizers().empty(),
                  "{}: there is no optimizer to add the backbone to. Return one from configure_optimizers.",
                  backbone_finetuning);
  const detail::NamedTensors frozen = main_parameters(submodule(context, options_.backbone));
  take_out(context.optimizer(), frozen);
  const std::unordered_set<const void*> taken = optimized(context);
  for (const auto& [name, parameter] : frozen) {
    detail::require(!taken.contains(detail::identity_of(parameter)),
                    "{}: an optimizer has {}.{} already, so that can't get a learning rate of its own. In "
                    "configure_optimizers, pass only the parameters whose requires_grad() is true.",
                    backbone_finetuning, options_.backbone, name);
  }
  if (lr_) unfreeze(context);
}

void BackboneFinetuning::on_train_epoch_start(Context& context, const Event&) {
  if (context.current_epoch() < options_.unfreeze_backbone_at_epoch) return;
  optim::Optimizer& optimizer = context.optimizer();
  const double head_lr = lr_ ? optimizer.lr(0) : head_lr_of(optimizer);
  if (lr_) {
    *lr_ *= options_.lr_factor;
    if (options_.should_align) lr_ = std::min(*lr_, head_lr);
    optimizer.set_lr(group_, *lr_);
  } else {
    lr_ = options_.backbone_initial_lr.value_or(head_lr * options_.backbone_initial_ratio_lr);
    unfreeze(context);
  }
  ratio_ = head_lr > 0 ? std::optional(*lr_ / head_lr) : std::nullopt;
  if (options_.verbose)
    detail::inform("{}: the learning rate is {:.4g}, and the backbone's {:.4g}.", backbone_finetuning, head_lr, *lr_);
}

// A scheduler such as OneCycleLR gives every group the same rate at each step.
void BackboneFinetuning::on_train_batch_end(Context& context, const Event&) {
  const auto is_stepwise = [](const Schedule& schedule) { return schedule.options.interval == Interval::Step; };
  if (ratio_ && std::ranges::any_of(context.optimization().schedules(), is_stepwise))
    context.optimizer().set_lr(group_, *ratio_ * context.optimizer().lr(0));
}

void BackboneFinetuning::unfreeze(Context& context) {
  torch::nn::Module& backbone = submodule(context, options_.backbone);
  for (const auto& [name, parameter] : main_parameters(backbone)) parameter.set_requires_grad(true);
  const std::unordered_set<const void*> taken = optimized(context);
  std::vector<at::Tensor> added;
  for (const auto& [name, parameter] : detail::distinct_parameters(backbone)) {
    if (!parameter.requires_grad() || taken.contains(detail::identity_of(parameter))) continue;
    // A batch norm that no optimizer had has been piling up gradients.
    parameter.mutable_grad().reset();
    added.push_back(parameter);
  }
  group_ = context.optimizer().param_groups().size();
  context.optimizer().add_param_group_with_lr(std::move(added), *lr_);
}

State BackboneFinetuning::state_dict() const { return State::Dict{{"previous_backbone_lr", lr_}, {"ratio", ratio_}}; }

void BackboneFinetuning::load_state_dict(const State& state) {
  lr_ = state.at("previous_backbone_lr").as<std::optional<double>>();
  ratio_ = state.find("ratio") ? state.at("ratio").as<std::optional<double>>() : std::nullopt;
}

}  // namespace fulgur
