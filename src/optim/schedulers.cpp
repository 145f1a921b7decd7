#include <fulgur/optim/schedulers.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/messages.h"
#include "optim/score.h"

namespace fulgur::optim {
namespace {

using detail::require;
using detail::require_at_least;

/// Falls from 1 to 0 as `done` goes from 0 to `length`.
double half_cosine(double done, double length) { return (1 + std::cos(std::numbers::pi * done / length)) / 2; }

double real(std::int64_t count) { return static_cast<double>(count); }

template <class T>
void check_groups(std::string_view option, const PerGroup<T>& values, const Optimizer& optimizer) {
  require(values.size() == 1 || values.size() == optimizer.param_groups().size(),
          "{} has {} values for {} parameter groups. Give one, or one for each group.", option, values.size(),
          optimizer.param_groups().size());
}

}  // namespace

StepLR::StepLR(Options options) : options_(options) { require_at_least("StepLR", "step_size", options.step_size, 1); }

double StepLR::lr_at(const Tick& tick) const {
  return tick.step > 0 && tick.step % options_.step_size == 0 ? tick.lr * options_.gamma : tick.lr;
}

MultiStepLR::MultiStepLR(Options options) : options_(std::move(options)) {
  for (const std::int64_t milestone : options_.milestones) require_at_least("MultiStepLR", "a milestone", milestone, 0);
}

double MultiStepLR::lr_at(const Tick& tick) const {
  return tick.lr * std::pow(options_.gamma, std::ranges::count(options_.milestones, tick.step));
}

ExponentialLR::ExponentialLR(Options options) : options_(options) {
  require(options.gamma > 0, "ExponentialLR: gamma is {}. Set it above 0.", options.gamma);
}

double ExponentialLR::lr_at(const Tick& tick) const { return tick.step > 0 ? tick.lr * options_.gamma : tick.lr; }

LinearLR::LinearLR(Options options) : options_(options) {
  require(options.start_factor > 0 && options.start_factor <= 1,
          "LinearLR: start_factor is {}. Set it above 0 and to at most 1.", options.start_factor);
  require(options.end_factor >= 0 && options.end_factor <= 1, "LinearLR: end_factor is {}. Set it between 0 and 1.",
          options.end_factor);
  require_at_least("LinearLR", "total_iters", options.total_iters, 0);
}

double LinearLR::lr_at(const Tick& tick) const {
  if (tick.step == 0) return tick.lr * options_.start_factor;
  if (tick.step > options_.total_iters) return tick.lr;
  const double rise = options_.end_factor - options_.start_factor;
  return tick.lr * (1 + rise / (real(options_.total_iters) * options_.start_factor + real(tick.step - 1) * rise));
}

LambdaLR::LambdaLR(Options options) : options_(std::move(options)) {}

void LambdaLR::check(const Optimizer& optimizer) const {
  check_groups("LambdaLR: lr_lambda", options_.lr_lambda, optimizer);
}

// PyTorch expects a place for each function's own state.
void LambdaLR::save_extra_state(State& state, std::int64_t) const {
  state["lr_lambdas"] = State::List(state.at("base_lrs").items().size());
}

double LambdaLR::lr_at(const Tick& tick) const { return tick.base_lr * options_.lr_lambda[tick.group](tick.step); }

CosineAnnealingLR::CosineAnnealingLR(Options options) : options_(options) {
  require_at_least("CosineAnnealingLR", "T_max", options.T_max, 0);
}

double CosineAnnealingLR::lr_at(const Tick& tick) const {
  if (tick.step == 0 || options_.T_max == 0) return tick.lr;
  const auto height = [&](std::int64_t step) { return half_cosine(real(step), real(options_.T_max)); };
  // Each step scales the one before, except at the bottom of the wave, where there is nothing to scale.
  const bool leaves_bottom = (tick.step - 1) % (2 * options_.T_max) == options_.T_max;
  if (leaves_bottom) return tick.lr + (tick.base_lr - options_.eta_min) * height(tick.step);
  return options_.eta_min + (tick.lr - options_.eta_min) * (height(tick.step) / height(tick.step - 1));
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Options options) : options_(options) {
  require_at_least("CosineAnnealingWarmRestarts", "T_0", options.T_0, 1);
  require_at_least("CosineAnnealingWarmRestarts", "T_mult", options.T_mult, 1);
}

std::pair<std::int64_t, std::int64_t> CosineAnnealingWarmRestarts::wave_at(std::int64_t step) const {
  std::int64_t length = options_.T_0;
  std::int64_t done = options_.T_mult == 1 ? step % length : step;
  for (; done >= length; length *= options_.T_mult) done -= length;
  return {done, length};
}

void CosineAnnealingWarmRestarts::save_extra_state(State& state, std::int64_t step) const {
  state["T_cur"] = wave_at(step).first;
  state["T_i"] = wave_at(step).second;
}

double CosineAnnealingWarmRestarts::lr_at(const Tick& tick) const {
  const auto [done, length] = wave_at(tick.step);
  return options_.eta_min + (tick.base_lr - options_.eta_min) * half_cosine(real(done), real(length));
}

OneCycleLR::OneCycleLR(Options options) : options_(std::move(options)) {
  if (!options_.total_steps && options_.epochs && options_.steps_per_epoch) {
    options_.total_steps = *options_.epochs * *options_.steps_per_epoch;
  }
  require(
      options_.total_steps || (!options_.epochs && !options_.steps_per_epoch),
      "OneCycleLR: only one of epochs and steps_per_epoch is set. Give both, or neither for the length of the run.");
  require_at_least("OneCycleLR", "total_steps", options_.total_steps.value_or(1), 1);
  require(options_.pct_start >= 0 && options_.pct_start <= 1, "OneCycleLR: pct_start is {}. Set it between 0 and 1.",
          options_.pct_start);
  require(options_.div_factor > 0 && options_.final_div_factor > 0,
          "OneCycleLR: div_factor is {} and final_div_factor {}. Set both above 0.", options_.div_factor,
          options_.final_div_factor);
}

void OneCycleLR::check(const Optimizer& optimizer) const {
  if (options_.max_lr.size() > 0) check_groups("OneCycleLR: max_lr", options_.max_lr, optimizer);
  check_groups("OneCycleLR: base_momentum", options_.base_momentum, optimizer);
  check_groups("OneCycleLR: max_momentum", options_.max_momentum, optimizer);
  if (options_.cycle_momentum && !optimizer.momentum(0)) {
    detail::fail("OneCycleLR: {} has no momentum to cycle. Set cycle_momentum to false.", optimizer.name());
  }
}

// PyTorch's OneCycleLR reads these from the optimizer's state when it resumes.
Scalars OneCycleLR::notes(std::size_t group) const {
  Scalars noted{{"base_momentum", options_.base_momentum[group]}, {"max_momentum", options_.max_momentum[group]}};
  if (options_.max_lr.size() == 0) return noted;
  const double first = options_.max_lr[group] / options_.div_factor;
  noted.insert(
      {{"initial_lr", first}, {"max_lr", options_.max_lr[group]}, {"min_lr", first / options_.final_div_factor}});
  return noted;
}

double OneCycleLR::lr_at(const Tick& tick) const {
  const std::int64_t total = options_.total_steps.value_or(unknown_length);
  require(tick.step <= total,
          "OneCycleLR: was stepped {} times, but total_steps is {}. Raise total_steps, or train for fewer steps.",
          tick.step, total);
  const double peak = options_.max_lr.size() == 0 ? tick.base_lr : options_.max_lr[tick.group];
  const double first = peak / options_.div_factor;
  return along_cycle(tick.step, first, peak, first / options_.final_div_factor);
}

std::optional<double> OneCycleLR::momentum_at(const Tick& tick) const {
  if (!options_.cycle_momentum) return std::nullopt;
  const double high = options_.max_momentum[tick.group];
  return along_cycle(tick.step, high, options_.base_momentum[tick.group], high);
}

/// Goes from `first` to `turn`, back to `first` if there are three phases, and on to `last`.
double OneCycleLR::along_cycle(std::int64_t step, double first, double turn, double last) const {
  const auto between = [&](double start, double from, double end, double to) {
    if (end == start) return to;
    const double done = real(step) - start;
    return options_.anneal_strategy == AnnealStrategy::Cos ? to + (from - to) * half_cosine(done, end - start)
                                                           : from + (to - from) * done / (end - start);
  };
  const double total = real(options_.total_steps.value_or(unknown_length));
  const double top = options_.pct_start * total - 1;
  if (real(step) <= top) return between(0, first, top, turn);
  if (!options_.three_phase) return between(top, turn, total - 1, last);
  return real(step) <= 2 * top ? between(top, turn, 2 * top, first) : between(2 * top, first, total - 1, last);
}

SequentialLR::SequentialLR(Options options) : options_(std::move(options)) {
  require(options_.milestones.size() + 1 == options_.schedulers.size(),
          "SequentialLR: there are {} milestones for {} schedulers. Give one milestone fewer than schedulers.",
          options_.milestones.size(), options_.schedulers.size());
  require(std::ranges::is_sorted(options_.milestones), "SequentialLR: the milestones are out of order. Sort them.");
  for (const auto& scheduler : options_.schedulers) {
    require(scheduler && !scheduler->needs_metric(),
            "SequentialLR: one of the schedulers is null or needs a metric. Add that one with add_scheduler instead.");
  }
  for (std::size_t i = 0; i < options_.milestones.size(); ++i) {
    const std::int64_t span = options_.milestones[i] - (i == 0 ? 0 : options_.milestones[i - 1]);
    Scheduler& scheduler = *options_.schedulers[i];
    if (!scheduler.missing_length().empty()) scheduler.set_length(std::max<std::int64_t>(span, 1));
  }
}

std::string_view SequentialLR::missing_length() const { return options_.schedulers.back()->missing_length(); }

void SequentialLR::set_length(std::int64_t steps) {
  const std::int64_t start = options_.milestones.empty() ? 0 : options_.milestones.back();
  options_.schedulers.back()->set_length(std::max<std::int64_t>(steps - start, 1));
}

bool SequentialLR::can_replay() const {
  return std::ranges::all_of(options_.schedulers, [](const auto& scheduler) { return scheduler->can_replay(); });
}

void SequentialLR::check(const Optimizer& optimizer) const {
  for (const auto& scheduler : options_.schedulers) scheduler->check(optimizer);
}

void SequentialLR::save_extra_state(State& state, std::int64_t step) const {
  State::List parts;
  for (std::size_t i = 0; i < options_.schedulers.size(); ++i) {
    const std::int64_t own = step - (i == 0 ? 0 : options_.milestones[i - 1]);
    State& part = parts.emplace_back(state);
    part["last_epoch"] = std::max<std::int64_t>(own, -1);
    options_.schedulers[i]->save_extra_state(part, std::max<std::int64_t>(own, 0));
  }
  state["_schedulers"] = std::move(parts);
}

void SequentialLR::load_extra_state(const State& state) {
  const State::List& parts = state.at("_schedulers").items();
  require(parts.size() == options_.schedulers.size(),
          "SequentialLR: it had {} schedulers and has {}. Give it the same.", parts.size(), options_.schedulers.size());
  for (std::size_t i = 0; i < parts.size(); ++i) options_.schedulers[i]->load_extra_state(parts[i]);
}

Scalars SequentialLR::notes(std::size_t group) const {
  Scalars all;
  for (const auto& scheduler : options_.schedulers) all.merge(scheduler->notes(group));
  return all;
}

double SequentialLR::lr_at(const Tick& tick) const {
  const auto [scheduler, own] = in_charge(tick);
  return scheduler.lr_at(own);
}

std::optional<double> SequentialLR::momentum_at(const Tick& tick) const {
  const auto [scheduler, own] = in_charge(tick);
  std::optional<double> momentum = scheduler.momentum_at(own);
  // As in PyTorch, a scheduler that comes later sets its first momentum from the start.
  for (auto later = options_.schedulers.rbegin(); !momentum && tick.step == 0 && later != options_.schedulers.rend();
       ++later)
    momentum = (*later)->momentum_at(tick);
  return momentum;
}

std::pair<const Scheduler&, Tick> SequentialLR::in_charge(Tick tick) const {
  const auto passed = std::ranges::upper_bound(options_.milestones, tick.step) - options_.milestones.begin();
  if (passed > 0) tick.step -= options_.milestones[passed - 1];
  if (tick.step == 0) tick.lr = tick.base_lr;
  return {*options_.schedulers[passed], tick};
}

ReduceLROnPlateau::ReduceLROnPlateau(Options options)
    : options_(std::move(options)), mode_(options_.mode.value_or(Mode::Min)), best_(detail::worst_score(mode_)) {
  require(options_.factor >= 0 && options_.factor < 1,
          "ReduceLROnPlateau: factor is {}. Set it to 0 or more and below 1.", options_.factor);
  require_at_least("ReduceLROnPlateau", "cooldown", options_.cooldown, 0);
  require_at_least("ReduceLROnPlateau", "patience", options_.patience, 0);
}

void ReduceLROnPlateau::check(const Optimizer& optimizer) const {
  check_groups("ReduceLROnPlateau: min_lr", options_.min_lr, optimizer);
}

void ReduceLROnPlateau::save_extra_state(State& state, std::int64_t) const {
  state["best"] = best_;
  state["mode"] = mode_ == Mode::Min ? "min" : "max";
  state["num_bad_epochs"] = bad_steps_;
  state["cooldown_counter"] = cooldown_left_;
}

void ReduceLROnPlateau::load_extra_state(const State& state) {
  if (!options_.mode && state.find("mode")) mode_ = state.at("mode").as<Mode>();
  best_ = state.at("best").as<double>();
  bad_steps_ = state.at("num_bad_epochs").as<std::int64_t>();
  cooldown_left_ = state.at("cooldown_counter").as<std::int64_t>();
}

void ReduceLROnPlateau::follow(Mode direction) {
  if (!options_.mode && std::exchange(mode_, direction) != direction) best_ = detail::worst_score(mode_);
}

void ReduceLROnPlateau::observe(double metric) {
  const double margin = mode_ == Mode::Min ? -options_.threshold : options_.threshold;
  const double bar = options_.threshold_mode == ThresholdMode::Rel ? best_ * (1 + margin) : best_ + margin;
  const bool improved = detail::is_better(metric, bar, mode_);
  if (improved) best_ = metric;
  bad_steps_ = improved || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  if (cooldown_left_ > 0) --cooldown_left_;
  reducing_ = bad_steps_ > options_.patience;
  if (reducing_) {
    cooldown_left_ = options_.cooldown;
    bad_steps_ = 0;
  }
}

double ReduceLROnPlateau::lr_at(const Tick& tick) const {
  const double reduced = std::max(tick.lr * options_.factor, options_.min_lr[tick.group]);
  return reducing_ && tick.lr - reduced > options_.eps ? reduced : tick.lr;
}

}  // namespace fulgur::optim
