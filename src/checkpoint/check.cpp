#include "checkpoint/check.h"

#include <torch/nn/module.h>

#include "base/messages.h"
#include "checkpoint/module_state.h"
#include "device/random_state.h"
#include "metrics/tracker.h"
#include "optim/access.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// Python's files don't name their optimizer's class, but its options give it away.
void check_same_kind(const optim::Optimizer& optimizer, const State& saved, const std::string* saved_name) {
  const std::string name = optimizer.name();
  if (saved_name) {
    require(*saved_name == name, "it was saved with {}, and configure_optimizers now returns {}. {}", *saved_name, name,
            "Use the same optimizer, or load only the weights with load_from_checkpoint.");
    return;
  }
  const State fresh = optimizer.state_dict();
  for (const auto& [key, ignored] : fresh.at("param_groups").items().at(0).entries()) {
    const std::string option = key_text(key);
    const bool optional =
        option == "maximize" || option == "name" || optimizer.param_groups()[0].scheduling.contains(option);
    const State::List& groups = saved.at("param_groups").items();
    require(optional || groups.empty() || groups[0].find(option) != nullptr,
            "its optimizer has no option {:?}, and so is no {}. Use the same optimizer, or load only the weights with "
            "load_from_checkpoint.",
            option, name);
  }
}

}  // namespace

void check_resumable(const Checkpoint& checkpoint) {
  require(checkpoint.has_optimizers(),
          "it holds weights only. Load them with load_from_checkpoint and fit without ckpt_path, or resume from a full "
          "checkpoint.");
  const std::optional<FitState> fit = checkpoint.fit_state();
  if (!fit) return;
  checkpoint.cursor();
  ModuleFlags::check(fit->module_flags);
  if (!fit->shared_random_state.is_null()) RandomState::check(fit->shared_random_state);
  for (const RankState& rank : fit->ranks) {
    RandomState::check(rank.replica.random_state);
    Tracker::check(rank.epoch_values);
    for (const State& metrics : {rank.callback_metrics, rank.logged_metrics, rank.progress_bar_metrics})
      metrics.as<Scalars>();
  }
}

void check_optimization_fits(const Checkpoint& checkpoint, const Optimization& optimization) {
  const auto& optimizers = optimization.optimizers();
  const State::List& saved_optimizers = checkpoint.state().at("optimizer_states").items();
  const State::List& saved_schedulers = checkpoint.state().at("lr_schedulers").items();
  require(
      saved_optimizers.size() == optimizers.size() && saved_schedulers.size() == optimization.schedules().size(),
      "it has {} optimizers and {} schedulers, and configure_optimizers returns {} and {}. Return the same, or load "
      "only the weights with load_from_checkpoint.",
      saved_optimizers.size(), saved_schedulers.size(), optimizers.size(), optimization.schedules().size());
  const std::optional<FitState> fit = checkpoint.fit_state();
  require(!fit || fit->optimizer_names.size() == optimizers.size(), "its list of optimizers is damaged.");
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    check_same_kind(*optimizers[i], saved_optimizers[i], fit ? &fit->optimizer_names[i] : nullptr);
    check_saved_groups(*optimizers[i], saved_optimizers[i], /*may_gain_groups=*/true);
  }
  for (const State& scheduler : saved_schedulers) scheduler.at("last_epoch").as<std::int64_t>();
}

void check_replica_fits(const ReplicaState& replica, const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  for (const auto& [key, gradient] : replica.gradients.entries()) {
    const at::Tensor* parameter = parameters.find(key_text(key));
    require(parameter != nullptr && parameter->sizes() == gradient.as<at::Tensor>().sizes(),
            "the gradient {:?} fits no parameter.", key_text(key));
  }
  const auto buffers = module.named_buffers();
  for (const auto& [key, saved] : replica.buffers.entries()) {
    const at::Tensor* buffer = buffers.find(key_text(key));
    require(buffer == nullptr || buffer->sizes() == saved.as<at::Tensor>().sizes(),
            "a rank's buffer {:?} has another shape than the module's.", key_text(key));
  }
}

}  // namespace fulgur::detail
