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

constexpr std::string_view other_optimizers =
    "turn restore.optimizers off, or start from its weights with weights_path";

/// Python's files don't name their optimizer's class, but its options give it away.
void check_options_match(const optim::Optimizer& optimizer, const State& saved) {
  if (saved.at("param_groups").items().empty()) return;
  const State& saved_group = saved.at("param_groups").items().front();
  const State group = optimizer.state_dict().at("param_groups").items().at(0);
  for (const auto& [key, ignored] : group.entries()) {
    const std::string option = key_text(key);
    const bool optional =
        option == "maximize" || option == "name" || optimizer.param_groups()[0].scheduling.contains(option);
    require(optional || saved_group.find(option) != nullptr,
            "its optimizer has no option {:?}, and so is no {}. Use the same optimizer, {}.", option, optimizer.name(),
            other_optimizers);
  }
}

void check_optimizers(const Checkpoint& checkpoint, const Optimization& optimization,
                      const std::optional<FitState>& fit) {
  const auto& optimizers = optimization.optimizers();
  const State::List& saved = checkpoint.state().at("optimizer_states").items();
  require(saved.size() == optimizers.size(),
          "it has {} optimizers, and configure_optimizers returns {}. Return the same, {}.", saved.size(),
          optimizers.size(), other_optimizers);
  require(!fit || fit->optimizer_names.size() == optimizers.size(), "its list of optimizers is damaged.");
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    if (!fit) check_options_match(*optimizers[i], saved[i]);
    const std::string name = optimizers[i]->name();
    require(!fit || fit->optimizer_names[i] == name,
            "it was saved with {}, and configure_optimizers now returns {}. Use the same optimizer, {}.",
            fit ? fit->optimizer_names[i] : name, name, other_optimizers);
    check_saved_groups(*optimizers[i], saved[i], /*may_gain_groups=*/true);
  }
}

void check_schedulers(const Checkpoint& checkpoint, const Optimization& optimization,
                      const std::optional<FitState>& fit) {
  const std::vector<Schedule>& schedules = optimization.schedules();
  const State::List& saved = checkpoint.state().at("lr_schedulers").items();
  require(saved.size() == schedules.size(),
          "it has {} schedulers, and configure_optimizers returns {}. Return the same, or turn restore.schedulers off.",
          saved.size(), schedules.size());
  for (const State& scheduler : saved) scheduler.at("last_epoch").as<std::int64_t>();
  if (!fit || fit->scheduler_names.size() != schedules.size() || fit->scheduler_intervals.size() != schedules.size())
    return;
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const optim::Scheduler& scheduler = *schedules[i].scheduler;
    const std::string name = short_type_name(typeid(scheduler));
    require(fit->scheduler_names[i] == name,
            "it was saved with {}, and configure_optimizers now returns {}. Use the same scheduler, or turn "
            "restore.schedulers off to start the new one from its beginning.",
            fit->scheduler_names[i], name);
    if (fit->scheduler_intervals[i] == interval_of(schedules[i])) continue;
    warn("{} was stepped {}, and now is {}. It goes on from the count of steps that it had.", name,
         fit->scheduler_intervals[i], interval_of(schedules[i]));
  }
}

}  // namespace

std::string interval_of(const Schedule& schedule) {
  return text("every {} {}", schedule.options.frequency,
              schedule.options.interval == Interval::Step ? "steps" : "epochs");
}

void check_resumable(const Checkpoint& checkpoint, const RestoreOptions& restore) {
  const bool wants_more = restore.callbacks || restore.optimizers || restore.position || restore.schedulers;
  require(checkpoint.has_optimizers() || !wants_more,
          "it holds weights only. Give it as weights_path to start from them, or resume from a full checkpoint.");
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

void check_optimization_fits(const Checkpoint& checkpoint, const Optimization& optimization,
                             const RestoreOptions& restore) {
  const std::optional<FitState> fit = checkpoint.fit_state();
  if (restore.optimizers) check_optimizers(checkpoint, optimization, fit);
  if (restore.schedulers) check_schedulers(checkpoint, optimization, fit);
}

void check_same_order(const FitState& saved, const std::vector<std::string>& optimized) {
  const auto [earlier, present] = std::ranges::mismatch(saved.optimized, optimized);
  if (earlier == saved.optimized.end() || present == optimized.end()) return;
  fail("its optimizer has the parameter {:?} where this one has {:?}. Pass the same ones in the same order, {}.",
       *earlier, *present, other_optimizers);
}

void check_replica_fits(const ReplicaState& replica, const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  for (const auto& [key, gradient] : replica.gradients.entries()) {
    const at::Tensor* parameter = parameters.find(key_text(key));
    require(parameter == nullptr || parameter->sizes() == gradient.as<at::Tensor>().sizes(),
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
