#include <fulgur/callbacks/early_stopping.h>

#include <cmath>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "core/features.h"
#include "core/monitor.h"
#include "optim/score.h"

namespace fulgur {

EarlyStopping::EarlyStopping(Options options) : options_(std::move(options)), best_score_(detail::worst_score(mode_)) {
  detail::require(!options_.monitor.empty(),
                  R"(EarlyStopping: monitor is not set. Name a logged key, such as "val_loss".)");
  detail::require_at_least("EarlyStopping", "patience", options_.patience, 0);
}

void EarlyStopping::on_fit_start(Context& context, const Event&) {
  if (std::exchange(is_used_, true) && detail::starts_over(context)) {
    best_score_ = detail::worst_score(mode_);
    wait_count_ = 0;
    checked_at_ = -1;
    withdraw(context);
  }
  // A run that ran out of patience may be resumed with more.
  if (cause_ == Cause::Patience && wait_count_ < options_.patience) withdraw(context);
}

void EarlyStopping::on_train_batch_end(Context& context, const Event&) {
  if (!context.has_epochs() && context.should_log()) check(context);
}

void EarlyStopping::on_validation_end(Context& context, const Event&) {
  const bool is_baseline = context.options().validate_at_start && context.global_step() == 0;
  if (!checks_at_epoch_end(context) && !is_baseline) check(context);
}

void EarlyStopping::on_train_epoch_end(Context& context, const Event&) {
  if (checks_at_epoch_end(context)) check(context);
}

void EarlyStopping::on_train_end(Context& context, const Event&) {
  if (!context.has_epochs() && options_.strict && !context.shared_metric(options_.monitor))
    detail::warn("EarlyStopping: monitor {:?} was never logged, so it has had no effect.", options_.monitor);
}

bool EarlyStopping::checks_at_epoch_end(const Context& context) const {
  return context.has_epochs() &&
         options_.check_on_train_epoch_end.value_or(detail::monitors_at_epoch_end(context.options()));
}

void EarlyStopping::check(Context& context) {
  using detail::is_better;
  using detail::text;
  if (context.stage() != Stage::Fit || context.sanity_checking() ||
      is_left_out(detail::Feature::EarlyStopping, context.options()))
    return;
  // Without epochs, it looks whenever there may be a new value, and counts each once.
  if (!context.has_epochs() && (!context.metric_is_current(options_.monitor) ||
                                std::exchange(checked_at_, context.global_step()) == context.global_step()))
    return;
  const std::optional<double> monitored =
      detail::monitored_value(context, "EarlyStopping", options_.monitor, options_.strict);
  if (!monitored) return;

  const double value = *monitored;
  const Mode mode = options_.mode ? *options_.mode : context.better_direction(options_.monitor);
  if (std::exchange(mode_, mode) != mode) best_score_ = detail::worst_score(mode);
  if (options_.check_finite && !std::isfinite(value)) {
    stop(context, Cause::NotFinite, text("is {}", value));
  } else if (options_.stopping_threshold && is_better(value, *options_.stopping_threshold, mode)) {
    stop(context, Cause::Goal,
         text("is {:.4g}, which is better than the threshold {}", value, *options_.stopping_threshold));
  } else if (options_.divergence_threshold && is_better(*options_.divergence_threshold, value, mode)) {
    stop(context, Cause::Divergence,
         text("is {:.4g}, which is worse than the threshold {}", value, *options_.divergence_threshold));
  } else if (is_better(value + (mode == Mode::Min ? options_.min_delta : -options_.min_delta), best_score_, mode)) {
    best_score_ = value;
    recover(context);
  } else if (++wait_count_ >= options_.patience) {
    const std::string margin = options_.min_delta > 0 ? text(" by more than {:.3g}", options_.min_delta) : "";
    stop(context, Cause::Patience, text("hasn't improved on {:.4g}{} in {} checks", best_score_, margin, wait_count_));
  }
}

void EarlyStopping::stop(Context& context, Cause cause, std::string reason) {
  if (cause_ != Cause::Goal) cause_ = cause;
  stopped_epoch_ = context.current_epoch();
  stopping_reason_ = options_.monitor + ' ' + std::move(reason);
  if (options_.verbose) detail::inform("EarlyStopping: {}. Asking to stop.", stopping_reason_);
  context.request_stop(state_key());
}

void EarlyStopping::recover(Context& context) {
  wait_count_ = 0;
  if (options_.verbose) detail::inform("EarlyStopping: {} improved to {:.4g}.", options_.monitor, best_score_);
  const bool held_back = context.current_epoch() < context.options().min_epochs.value_or(0) ||
                         context.global_step() < context.options().min_steps.value_or(0);
  if (held_back && cause_ != Cause::Goal) withdraw(context);
}

void EarlyStopping::withdraw(Context& context) {
  cause_ = Cause::None;
  stopped_epoch_.reset();
  stopping_reason_.clear();
  context.withdraw_stop(state_key());
}

// The key and the entries are Lightning's, so that each resumes the other's count.
std::string EarlyStopping::state_key() const {
  return detail::text("EarlyStopping{{'monitor': '{}', 'mode': '{}'}}", options_.monitor,
                      options_.mode == Mode::Max ? "max" : "min");
}

State EarlyStopping::state_dict() const {
  return State::Dict{{"wait_count", wait_count_},
                     {"checked_at", checked_at_},
                     {"stopped_epoch", stopped_epoch_.value_or(0)},
                     {"best_score", at::scalar_tensor(best_score_, at::kDouble)},
                     {"mode", State::of(mode_)},
                     {"patience", options_.patience},
                     {"stopping_reason", static_cast<int>(cause_)},
                     {"stopping_reason_message", stopped_epoch_ ? State(stopping_reason_) : State()}};
}

void EarlyStopping::load_state_dict(const State& state) {
  is_used_ = false;
  wait_count_ = state.at("wait_count").as<std::int64_t>();
  checked_at_ = state.find("checked_at") ? state.at("checked_at").as<std::int64_t>() : -1;
  mode_ = options_.mode.value_or(state.find("mode") ? state.at("mode").as<Mode>() : Mode::Min);
  best_score_ = state.at("best_score").as<double>();
  cause_ = state.find("stopping_reason") ? state.at("stopping_reason").as<Cause>() : Cause::None;
  const bool stopped = cause_ != Cause::None;
  stopped_epoch_ = stopped ? std::optional(state.at("stopped_epoch").as<std::int64_t>()) : std::nullopt;
  stopping_reason_ = stopped ? state.at("stopping_reason_message").as<std::optional<std::string>>().value_or("") : "";
}

}  // namespace fulgur
