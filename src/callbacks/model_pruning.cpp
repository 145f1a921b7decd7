#include <fulgur/callbacks/model_pruning.h>

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "core/features.h"
#include "core/monitor.h"
#include "distributed/replica.h"
#include "state/tree.h"

namespace fulgur {
namespace {

constexpr std::string_view model_pruning = "ModelPruning";

bool is_structured(const ModelPruningOptions& options) { return options.pruning_fn == PruningFn::LnStructured; }

bool has_channels(const at::Tensor& parameter, std::int64_t dim) {
  return parameter.dim() > 1 && dim >= -parameter.dim() && dim < parameter.dim();
}

detail::NamedTensors chosen_parameters(const torch::nn::Module& module, const ModelPruningOptions& options) {
  const auto all = module.named_parameters();
  const auto can_prune = [&](const at::Tensor& parameter) {
    return parameter.defined() && (!is_structured(options) || has_channels(parameter, *options.pruning_dim));
  };
  std::vector<at::Tensor> listed;
  for (const std::string& name : options.parameters_to_prune) {
    const at::Tensor* parameter = all.find(name);
    if (!parameter) {
      detail::fail("{}: the module has no parameter {:?}. List those of named_parameters().{}", model_pruning, name,
                   detail::did_you_mean(name, all.keys()));
    }
    detail::require(can_prune(*parameter), "{}: {:?} has no channels in dimension {}. Leave it out.", model_pruning,
                    name, options.pruning_dim.value_or(0));
    listed.push_back(*parameter);
  }

  detail::NamedTensors chosen = detail::distinct_parameters(module);
  std::erase_if(chosen, [&](const auto& named) {
    const at::Tensor& parameter = named.second;
    if (!listed.empty()) return std::ranges::none_of(listed, [&](const auto& one) { return one.is_same(parameter); });
    const std::string own_name = named.first.substr(named.first.rfind('.') + 1);
    return std::ranges::count(options.parameter_names, own_name) == 0 || !can_prune(parameter);
  });
  detail::require(!chosen.empty(), "{}: there is nothing to prune. Check parameter_names and pruning_dim.",
                  model_pruning);
  return chosen;
}

at::Tensor magnitudes(const at::Tensor& parameter) {
  return parameter.to(at::toOpMathType(parameter.scalar_type())).abs();
}

/// `pruned`, and the `amount` of the others that have the lowest scores. Both have one dimension.
at::Tensor with_lowest(const at::Tensor& pruned, const at::Tensor& scores, const Amount& amount) {
  const auto earlier = pruned.sum().item<std::int64_t>();
  const std::int64_t left = pruned.numel() - earlier;
  // A fraction is rounded as PyTorch does.
  const std::int64_t more = amount.is_count()
                                ? amount.of(left)
                                : static_cast<std::int64_t>(std::nearbyint(amount.value() * static_cast<double>(left)));
  // A stable order breaks ties alike on all ranks.
  const at::Tensor order = scores.masked_fill(pruned, -1).argsort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  return pruned.index_fill(0, order.narrow(0, earlier, more), true);
}

std::string sparsity(std::int64_t pruned, std::int64_t total) {
  const double percent = 100.0 * static_cast<double>(pruned) / static_cast<double>(std::max<std::int64_t>(total, 1));
  return detail::text("{} of {} weights ({:.2f}%)", pruned, total, percent);
}

}  // namespace

ModelPruning::ModelPruning(Options options) : options_(std::move(options)) {
  const Amount& amount = options_.amount;
  detail::require(amount.value() >= 0 && (amount.is_count() || amount.value() <= 1),
                  "{}: amount is {}. Give a count, or a fraction between 0.0 and 1.0.", model_pruning,
                  amount.to_string());
  for (const auto& [epoch, fraction] : options_.scheduling) {
    detail::require(epoch >= 0 && fraction >= 0 && fraction <= 1,
                    "{}: scheduling has {} for epoch {}. Give epochs from 0 on a fraction between 0.0 and 1.0.",
                    model_pruning, fraction, epoch);
  }
  detail::require(
      !is_structured(options_) || (options_.pruning_dim && options_.pruning_norm && !options_.use_global_unstructured),
      "{}: ln_structured ranks the channels of each parameter. Set pruning_dim and pruning_norm, and turn "
      "use_global_unstructured off.",
      model_pruning);
}

void ModelPruning::setup(Context& context, const Event&) {
  detail::Features(context).check(detail::Feature::Pruning);
  if (context.stage() != Stage::Fit || !detail::starts_over(context)) return;
  targets_.clear();
  latest_epoch_ = -1;
}

void ModelPruning::on_fit_start(Context& context, const Event&) {
  detail::require(options_.prune_on_train_epoch_end || context.has_validation(),
                  "{}: there is no validation to prune after. Turn prune_on_train_epoch_end on.", model_pruning);
  if (context.global_step() == 0 && context.is_branch()) latest_epoch_ = -1;  // It was restored without the position.
  std::map<std::string, Target> known = std::exchange(targets_, {});
  for (const auto& [name, parameter] : chosen_parameters(context.module(), options_)) {
    Target& target = targets_[name] = known[name];
    for (const at::Tensor& kept : {target.pruned, target.initial}) {
      detail::require(!kept.defined() || kept.sizes() == parameter.sizes(),
                      "{}: {:?} had another shape when pruning began. Use a new callback for a new model.",
                      model_pruning, name);
    }
    target.parameter = parameter;
    if (target.pruned.defined()) target.pruned = target.pruned.to(parameter.device());
    if (options_.use_lottery_ticket_hypothesis && !target.initial.defined())
      target.initial = detail::snapshot(parameter).as<at::Tensor>();
  }
}

// Pruned weights must count neither towards clipping nor in the optimizer's statistics.
void ModelPruning::on_before_optimizer_step(Context&, const Event&) {
  const at::NoGradGuard no_grad;
  for (const auto& [name, target] : targets_) {
    const at::Tensor& gradient = target.parameter.grad();
    if (target.pruned.defined() && gradient.defined() && !gradient.is_sparse()) gradient.masked_fill_(target.pruned, 0);
  }
}

// Momentum moves a weight that has no gradient.
void ModelPruning::on_train_batch_end(Context&, const Event&) { zero_pruned(); }

void ModelPruning::on_validation_end(Context& context, const Event&) {
  if (!options_.prune_on_train_epoch_end && context.stage() == Stage::Fit && !context.sanity_checking()) is_due_ = true;
}

void ModelPruning::on_train_batch_start(Context& context, const Event&) { prune_if_due(context); }

void ModelPruning::prune_if_due(Context& context) {
  if (std::exchange(is_due_, false)) prune(context);
}

// An epoch that a limit has cut short ends once more if the run is resumed.
void ModelPruning::on_train_epoch_end(Context& context, const Event&) {
  prune_if_due(context);
  if (!options_.prune_on_train_epoch_end || context.current_epoch() <= latest_epoch_) return;
  latest_epoch_ = context.current_epoch();
  prune(context);
}

// An earlier callback may have put other weights in, such as an average.
void ModelPruning::on_train_end(Context& context, const Event&) {
  prune_if_due(context);
  zero_pruned();
}

void ModelPruning::prune(Context& context) {
  const auto scheduled = options_.scheduling.find(context.current_epoch());
  if (!options_.scheduling.empty() && scheduled == options_.scheduling.end()) return;
  const Amount amount = options_.scheduling.empty() ? options_.amount : Amount(scheduled->second);
  if (amount.value() == 0) return;

  const at::NoGradGuard no_grad;
  for (auto& [name, target] : targets_) {
    if (!target.pruned.defined()) target.pruned = at::zeros_like(target.parameter, at::kBool);
    if (!options_.use_global_unstructured) prune_alone(target, amount);
  }
  if (options_.use_global_unstructured) prune_globally(amount);
  if (options_.use_lottery_ticket_hypothesis) {
    for (const auto& [name, target] : targets_) target.parameter.copy_(target.initial);
  }
  zero_pruned();
  if (options_.verbose > 0) report();
}

void ModelPruning::prune_globally(const Amount& amount) {
  std::vector<at::Tensor> masks;
  std::vector<at::Tensor> scores;
  for (const auto& [name, target] : targets_) {
    masks.push_back(target.pruned.flatten());
    scores.push_back(magnitudes(target.parameter).flatten());
  }
  const at::Tensor all = with_lowest(at::cat(masks), at::cat(std::exchange(scores, {})), amount);
  std::int64_t offset = 0;
  for (auto& [name, target] : targets_) {
    const std::int64_t count = target.pruned.numel();
    target.pruned = all.narrow(0, std::exchange(offset, offset + count), count).view(target.parameter.sizes()).clone();
  }
}

void ModelPruning::prune_alone(Target& target, const Amount& amount) const {
  if (!is_structured(options_)) {
    const at::Tensor scores = magnitudes(target.parameter).flatten();
    target.pruned = with_lowest(target.pruned.flatten(), scores, amount).view(target.parameter.sizes());
    return;
  }
  const auto by_channel = [&](const at::Tensor& tensor) { return tensor.movedim(*options_.pruning_dim, 0).flatten(1); };
  const at::Tensor scores = by_channel(magnitudes(target.parameter)).norm(*options_.pruning_norm, 1);
  std::vector<std::int64_t> shape(target.parameter.dim(), 1);
  shape[at::maybe_wrap_dim(*options_.pruning_dim, target.parameter.dim())] = -1;
  target.pruned = target.pruned.logical_or(with_lowest(by_channel(target.pruned).all(1), scores, amount).view(shape));
}

void ModelPruning::zero_pruned() const {
  const at::NoGradGuard no_grad;
  for (const auto& [name, target] : targets_) {
    if (target.pruned.defined()) target.parameter.masked_fill_(target.pruned, 0);
  }
}

void ModelPruning::report() const {
  std::int64_t pruned = 0;
  std::int64_t total = 0;
  for (const auto& [name, target] : targets_) {
    const auto own = target.pruned.sum().item<std::int64_t>();
    if (options_.verbose > 1)
      detail::inform("{}: {} has lost {}.", model_pruning, name, sparsity(own, target.pruned.numel()));
    pruned += own;
    total += target.pruned.numel();
  }
  detail::inform("{}: {} are pruned.", model_pruning, sparsity(pruned, total));
}

State ModelPruning::state_dict() const {
  State::Dict parameters;
  for (const auto& [name, target] : targets_)
    parameters.emplace_back(name, State::Dict{{"pruned", target.pruned}, {"initial", target.initial}});
  return State::Dict{{"is_due", is_due_}, {"latest_epoch", latest_epoch_}, {"parameters", parameters}};
}

void ModelPruning::load_state_dict(const State& state) {
  const auto tensor = [](const State& saved) { return saved.is_null() ? at::Tensor() : saved.as<at::Tensor>(); };
  is_due_ = state.find("is_due") != nullptr && state.at("is_due").as<bool>();
  latest_epoch_ = state.at("latest_epoch").as<std::int64_t>();
  for (const auto& [name, saved] : state.at("parameters").entries())
    targets_[detail::key_text(name)] = {{}, tensor(saved.at("pruned")), tensor(saved.at("initial"))};
}

}  // namespace fulgur
