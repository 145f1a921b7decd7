// The Tuner's search for a learning rate.

#include <cmath>
#include <limits>

#include <fulgur/trainer/tuner.h>

#include "base/messages.h"
#include "core/features.h"
#include "distributed/access.h"
#include "trainer/trial.h"

namespace fulgur {
namespace {

constexpr double smoothing = 0.98;
/// The average of fewer losses may be far too low by chance.
constexpr std::size_t points_before_best = 10;

/// Sets each step's learning rate, and notes its loss. The formulas are Lightning's, so that the curves agree.
class Sweep final : public Callback {
 public:
  Sweep(const LrFindOptions& options, LrCurve& curve) : options_(options), curve_(curve) {}

  void on_fit_start(Context& context, const Event&) override {
    const std::size_t count = context.optimization().optimizers().size();
    detail::require(count == 1, "lr_find: configure_optimizers returned {} optimizers. It can tune exactly one.",
                    count);
  }

  void on_train_batch_start(Context& context, const Event&) override {
    step_ = context.global_step();
    loss_.reset();
    optim::Optimizer& optimizer = context.optimizer();
    for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) optimizer.set_lr(group, lr());
  }

  // For a manual module that returns no loss.
  void on_before_backward(Context& context, const Event& event) override {
    if (!loss_.defined() && context.virtual_rank() == 0) loss_ = event.loss.detach();
  }

  void on_train_batch_end(Context& context, const Event& event) override {
    // Several ranks take one more step before they stop.
    if (context.global_step() == step_ || has_diverged_) return;
    if (event.loss.defined()) loss_ = event.loss;
    const std::optional<double> own = loss_.defined() ? std::optional(loss_.item<double>()) : std::nullopt;
    const std::optional<double> loss = detail::from_rank_zero(context.group(), "a step of lr_find", own);
    curve_.lr.push_back(lr());
    curve_.batch_loss.push_back(loss.value_or(std::numeric_limits<double>::quiet_NaN()));
    if (!loss) return curve_.loss.push_back(std::numeric_limits<double>::quiet_NaN());

    average_ = smoothing * average_ + (1 - smoothing) * *loss;
    const double smoothed = average_ / (1 - std::pow(smoothing, context.global_step() + 1));
    curve_.loss.push_back(smoothed);
    const std::optional<double>& threshold = options_.early_stop_threshold;
    has_diverged_ = threshold && (std::isnan(smoothed) || (best_ > 0 && smoothed > *threshold * *best_));
    if (has_diverged_) context.request_stop();
    if (curve_.loss.size() >= points_before_best) best_ = std::min(smoothed, best_.value_or(smoothed));
  }

 private:
  double lr() const {
    const double progress =
        step_ == 0 ? 0 : static_cast<double>(step_ + 1) / static_cast<double>(options_.num_training);
    if (options_.mode == LrFindMode::Linear) return options_.min_lr + progress * (options_.max_lr - options_.min_lr);
    return options_.min_lr * std::pow(options_.max_lr / options_.min_lr, progress);
  }

  LrFindOptions options_;
  LrCurve& curve_;
  std::int64_t step_ = 0;
  at::Tensor loss_;
  double average_ = 0;
  std::optional<double> best_;
  bool has_diverged_ = false;
};

}  // namespace

LrCurve detail::find_lr(const Trainer& trainer, torch::nn::Module& module, const std::function<void(Trainer&)>& fit,
                        const LrFindOptions& options) {
  const bool can_start = options.min_lr > 0 || (options.min_lr == 0 && options.mode == LrFindMode::Linear);
  require(can_start && options.min_lr < options.max_lr && std::isfinite(options.max_lr),
          "lr_find: min_lr is {} and max_lr {}. Give a positive min_lr below a finite max_lr.", options.min_lr,
          options.max_lr);
  require_at_least("lr_find", "num_training", options.num_training, 1);
  require_at_least("lr_find", "early_stop_threshold", options.early_stop_threshold.value_or(1), 1);
  LrCurve curve;
  if (is_left_out(detail::Feature::Tuner, trainer.options())) {
    warn("fast_dev_run is set, so lr_find returns an empty curve.");
    return curve;
  }
  run_trial(module, trial_options(trainer, options.num_training), [&](Trainer& scratch) {
    scratch.add(std::make_shared<Sweep>(options, curve));
    fit(scratch);
  });
  return curve;
}

}  // namespace fulgur
