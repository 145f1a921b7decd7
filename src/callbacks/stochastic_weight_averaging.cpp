#include <fulgur/callbacks/stochastic_weight_averaging.h>

#include <cmath>
#include <limits>
#include <numbers>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "callbacks/batch_norms.h"
#include "core/features.h"
#include "core/monitor.h"
#include "distributed/replica.h"
#include "state/tree.h"

namespace fulgur {
namespace {

using detail::require;

constexpr std::string_view swa = "StochasticWeightAveraging";

}  // namespace

StochasticWeightAveraging::StochasticWeightAveraging(Options options) : options_(std::move(options)) {
  for (std::size_t group = 0; group < options_.swa_lrs.size(); ++group)
    require(options_.swa_lrs[group] > 0, "{}: swa_lrs is {}. Set it to a learning rate.", swa, options_.swa_lrs[group]);
  detail::require_at_least(swa, "annealing_epochs", options_.annealing_epochs, 0);
}

std::int64_t StochasticWeightAveraging::first_epoch(const Context& context) const {
  const Amount& start = options_.swa_epoch_start;
  const std::int64_t all =
      start.is_count() ? std::numeric_limits<std::int32_t>::max() : context.options().max_epochs.value_or(0);
  return std::max<std::int64_t>(start.of(all) - 1, 0);
}

void StochasticWeightAveraging::on_fit_start(Context& context, const Event& /*event*/) {
  require(context.options().max_epochs > 0 || options_.swa_epoch_start.is_count(),
          "{}: swa_epoch_start is a share of max_epochs. Set that, or give an epoch.", swa);
  require(context.optimization().optimizers().size() == 1, "{}: it needs one optimizer. Use WeightAveraging.", swa);
  const std::size_t groups = context.optimizer().param_groups().size();
  require(options_.swa_lrs.size() == 1 || options_.swa_lrs.size() == groups,
          "{}: swa_lrs has {} rates, and the optimizer {} groups. Give one, or one for each.", swa,
          options_.swa_lrs.size(), groups);
  if (!detail::batch_norms(context.module()).empty()) detail::check_can_update_batch_norms(context, swa);
  if (is_used_ && detail::starts_over(context)) load_state_dict(StochasticWeightAveraging(options_).state_dict());
  is_used_ = true;
  trained_ = {};
  if (updates_ > 0) context.stop_schedulers();
}

void StochasticWeightAveraging::set_learning_rates(Context& context) {
  optim::Optimizer& optimizer = context.optimizer();
  const auto length = static_cast<double>(options_.annealing_epochs);
  const double time = length == 0 ? 1 : std::min(static_cast<double>(updates_) / length, 1.0);
  const double share =
      options_.annealing_strategy == optim::AnnealStrategy::Cos ? (1 - std::cos(std::numbers::pi * time)) / 2 : time;
  for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    if (group == first_lrs_.size()) first_lrs_.push_back(optimizer.lr(group));
    optimizer.set_lr(group, std::lerp(first_lrs_[group], options_.swa_lrs[group], share));
  }
}

void StochasticWeightAveraging::on_train_epoch_start(Context& context, const Event& /*event*/) {
  if (updates_ == 0 && context.current_epoch() < first_epoch(context)) return;
  context.stop_schedulers();
  set_learning_rates(context);
  const at::NoGradGuard no_grad;
  const detail::NamedTensors parameters = detail::distinct_parameters(context.module());
  averages_.resize(parameters.size());
  ++updates_;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& weight = parameters[i].second;
    const at::Tensor now = weight.detach().to(at::toOpMathType(weight.scalar_type()), false, /*copy=*/true);
    averages_[i] =
        updates_ == 1 ? now : at::lerp(averages_[i].to(now.device()), now, 1 / static_cast<double>(updates_));
  }
}

// As a scheduler would, so that all hooks at the next epoch's start see its rate.
void StochasticWeightAveraging::on_train_batch_end(Context& context, const Event& event) {
  if (updates_ > 0 && event.step.is_last_batch) set_learning_rates(context);
}

// Lightning leaves the average only in the module, where a command line would lose it.
void StochasticWeightAveraging::on_train_end(Context& context, const Event& /*event*/) {
  if (updates_ == 0)
    return detail::warn("{}: training ended before swa_epoch_start, so the weights are not averaged.", swa);
  const at::NoGradGuard no_grad;
  trained_ = detail::snapshot(fulgur::state_dict(context.module()));
  const detail::NamedTensors parameters = detail::distinct_parameters(context.module());
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].second.copy_(averages_.at(i));
  if (!detail::batch_norms(context.module()).empty()) detail::update_batch_norms(context);
  if (!context.options().enable_checkpointing || is_left_out(detail::Feature::Checkpoints, context.options())) return;
  const std::filesystem::path path = context.log_dir() / "swa.ckpt";
  context.request_collective_checkpoint({.path = path, .weights_only = true});
  detail::inform("{}: saving the averaged weights to {:?}.", swa, path.string());
}

void StochasticWeightAveraging::on_save_checkpoint(Context& /*context*/, const Event& event) {
  if (!trained_.is_null()) (*event.checkpoint)["current_model_state"] = trained_;
}

State StochasticWeightAveraging::state_dict() const {
  return State::Dict{{"n_averaged", updates_},
                     {"averages", State::List(averages_.begin(), averages_.end())},
                     {"first_lrs", State::of(first_lrs_)}};
}

void StochasticWeightAveraging::load_state_dict(const State& state) {
  if (state.find("averages") == nullptr)
    return detail::warn("{}: Lightning's average is not read, so a new one starts.", swa);
  updates_ = state.at("n_averaged").as<std::int64_t>();
  first_lrs_ = state.at("first_lrs").as<std::vector<double>>();
  is_used_ = false;
  averages_.clear();
  for (const State& average : state.at("averages").items()) averages_.push_back(average.as<at::Tensor>());
}

}  // namespace fulgur
