#include <fulgur/callbacks/timer.h>

#include "base/clock.h"
#include "base/messages.h"
#include "core/monitor.h"

namespace fulgur {
namespace {

constexpr std::array<std::pair<Stage, const char*>, 4> saved_names{
    {{Stage::Fit, "train"}, {Stage::Validate, "validate"}, {Stage::Test, "test"}, {Stage::Predict, "predict"}}};

}  // namespace

Timer::Timer(Options options) : options_(options) {
  if (options.duration) detail::require_at_least("Timer", "the duration in seconds", options.duration->seconds(), 0);
}

double Timer::time_elapsed(Stage stage) const {
  const auto found = watches_.find(stage);
  if (found == watches_.end()) return 0;
  const Watch& watch = found->second;
  return watch.earlier + (watch.running_since ? detail::now() - *watch.running_since : 0);
}

std::optional<double> Timer::time_remaining() const {
  if (!options_.duration) return std::nullopt;
  return options_.duration->seconds() - time_elapsed();
}

State Timer::state_dict() const {
  State state;
  for (const auto& [stage, name] : saved_names) state["time_elapsed"][name] = time_elapsed(stage);
  return state;
}

void Timer::load_state_dict(const State& state) {
  is_used_ = false;
  for (const auto& [stage, name] : saved_names)
    watches_[stage] = {state.at("time_elapsed").at(name).as<double>(), std::nullopt};
}

void Timer::on_fit_start(Context& context, const Event&) {
  if (std::exchange(is_used_, true) && detail::starts_over(context)) watches_.clear();
  check(context);
}

void Timer::on_train_batch_end(Context& context, const Event&) {
  if (options_.interval == Interval::Step) check(context);
}

void Timer::on_train_epoch_end(Context& context, const Event&) {
  if (options_.interval == Interval::Epoch) check(context);
}

void Timer::on_exception(Context&, const Event&) {
  for (const auto& [stage, watch] : watches_) stop(stage);
}

void Timer::start(Stage stage) { watches_[stage].running_since = detail::now(); }

void Timer::stop(Stage stage) { watches_[stage] = {time_elapsed(stage), std::nullopt}; }

void Timer::check(Context& context) const {
  if (time_remaining().value_or(1) > 0) return;
  if (options_.verbose && !context.stop_requested()) {
    detail::inform("Timer: the time is up after {:.1f} s. Asking to stop.", time_elapsed());
  }
  context.request_stop(detail::time_is_up);
}

}  // namespace fulgur
