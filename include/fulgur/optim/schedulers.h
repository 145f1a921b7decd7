#pragma once

// PyTorch's learning-rate schedulers, with its options, defaults and results. An option whose default is 0 here has no
// default there. It must be set, unless it is the schedule's length: `fit` takes that from the run.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <fulgur/base/choices.h>
#include <fulgur/base/shared.h>
#include <fulgur/optim/scheduler.h>

namespace fulgur::optim {

struct StepLROptions {
  /// What the learning rate is multiplied by.
  double gamma = 0.1;
  /// Steps between two changes. Required.
  std::int64_t step_size = 0;
};

/// Multiplies by `gamma` every `step_size` steps.
class StepLR final : public Scheduler {
 public:
  using Options = StepLROptions;
  explicit StepLR(Options options);

 private:
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct MultiStepLROptions {
  /// What the learning rate is multiplied by.
  double gamma = 0.1;
  /// The steps at which the learning rate changes.
  std::vector<std::int64_t> milestones{};
};

/// Multiplies by `gamma` at each milestone.
class MultiStepLR final : public Scheduler {
 public:
  using Options = MultiStepLROptions;
  explicit MultiStepLR(Options options);

 private:
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct ExponentialLROptions {
  /// What the learning rate is multiplied by.
  double gamma = 0;
};

/// Multiplies by `gamma` at every step.
class ExponentialLR final : public Scheduler {
 public:
  using Options = ExponentialLROptions;
  explicit ExponentialLR(Options options);

 private:
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct LinearLROptions {
  /// The factor on the learning rate at the end.
  double end_factor = 1;
  /// The factor on the learning rate at the start.
  double start_factor = 1.0 / 3;
  /// Steps from the first factor to the second.
  std::int64_t total_iters = 5;
};

/// Moves a factor from `start_factor` to `end_factor` in `total_iters` even steps.
class LinearLR final : public Scheduler {
 public:
  using Options = LinearLROptions;
  explicit LinearLR(Options options = {});

 private:
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct LambdaLROptions {
  /// The factor at a step.
  PerGroup<std::function<double(std::int64_t)>> lr_lambda{};
};

/// Multiplies the base learning rate by a function of the step.
class LambdaLR final : public Scheduler {
 public:
  using Options = LambdaLROptions;
  explicit LambdaLR(Options options);

 private:
  bool can_replay() const override { return true; }
  void save_extra_state(State& state, std::int64_t step) const override;
  void check(const Optimizer& optimizer) const override;
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct CosineAnnealingLROptions {
  /// The lowest learning rate.
  double eta_min = 0;
  /// Steps until the lowest learning rate. With 0, they are all of the run's.
  std::int64_t T_max = 0;
};

/// Falls to `eta_min` along half a cosine wave of `T_max` steps, and follows the wave on from there.
class CosineAnnealingLR final : public Scheduler {
 public:
  using Options = CosineAnnealingLROptions;
  explicit CosineAnnealingLR(Options options = {});

 private:
  std::string_view missing_length() const override { return options_.T_max == 0 ? "T_max" : ""; }
  void set_length(std::int64_t steps) override { options_.T_max = steps; }
  double lr_at(const Tick& tick) const override;

  Options options_;
};

struct CosineAnnealingWarmRestartsOptions {
  /// The lowest learning rate.
  double eta_min = 0;
  /// Steps until the first restart. Required.
  std::int64_t T_0 = 0;
  /// How many times longer each wave is than the last.
  std::int64_t T_mult = 1;
};

/// Falls along half a cosine wave of `T_0` steps, then starts over with one `T_mult` times as long.
class CosineAnnealingWarmRestarts final : public Scheduler {
 public:
  using Options = CosineAnnealingWarmRestartsOptions;
  explicit CosineAnnealingWarmRestarts(Options options);

 private:
  bool can_replay() const override { return true; }
  /// The steps into the wave under way, and its length.
  std::pair<std::int64_t, std::int64_t> wave_at(std::int64_t step) const;
  void save_extra_state(State& state, std::int64_t step) const override;
  double lr_at(const Tick& tick) const override;

  Options options_;
};

enum class AnnealStrategy { Cos, Linear };

struct OneCycleLROptions {
  /// The shape of the rise and the fall.
  AnnealStrategy anneal_strategy = AnnealStrategy::Cos;
  /// The momentum at the peak of the learning rate.
  PerGroup<double> base_momentum = 0.85;
  /// Move the momentum against the learning rate.
  bool cycle_momentum = true;
  /// The first learning rate is `max_lr` divided by this.
  double div_factor = 25;
  /// With `steps_per_epoch`, another way to give `total_steps`.
  std::optional<std::int64_t> epochs{};
  /// The last learning rate is the first divided by this.
  double final_div_factor = 1e4;
  /// The peak of the learning rate. Empty, it is each group's own learning rate.
  PerGroup<double> max_lr{};
  /// The momentum at the start and the end.
  PerGroup<double> max_momentum = 0.95;
  /// The share of the steps in which the learning rate rises.
  double pct_start = 0.3;
  /// With epochs, another way to give `total_steps`.
  std::optional<std::int64_t> steps_per_epoch{};
  /// Fall back to the first learning rate before falling further.
  bool three_phase = false;
  /// The length of the cycle. Unset, it is that of the run.
  std::optional<std::int64_t> total_steps{};
};

/// Rises to `max_lr` and falls far below the start, while the momentum does the opposite. Step it every step.
class OneCycleLR final : public Scheduler {
 public:
  using Options = OneCycleLROptions;
  explicit OneCycleLR(Options options = {});

  Interval usual_interval() const override { return Interval::Step; }

 private:
  std::string_view missing_length() const override { return options_.total_steps ? "" : "total_steps"; }
  void set_length(std::int64_t steps) override { options_.total_steps = steps; }
  Scalars notes(std::size_t group) const override;
  void check(const Optimizer& optimizer) const override;
  double lr_at(const Tick& tick) const override;
  std::optional<double> momentum_at(const Tick& tick) const override;
  double along_cycle(std::int64_t step, double first, double turn, double last) const;

  Options options_;
};

struct SequentialLROptions {
  /// The steps at which the next scheduler takes over: one fewer than there are schedulers.
  std::vector<std::int64_t> milestones{};
  /// The schedulers, in the order in which they take over.
  std::vector<Shared<Scheduler>> schedulers{};
};

/// Runs schedulers one after another, such as a warm-up and then a decay. Each starts from the base learning rate.
class SequentialLR final : public Scheduler {
 public:
  using Options = SequentialLROptions;
  explicit SequentialLR(Options options);

 private:
  std::string_view missing_length() const override;
  void set_length(std::int64_t steps) override;
  bool can_replay() const override;
  void save_extra_state(State& state, std::int64_t step) const override;
  void load_extra_state(const State& state) override;
  Scalars notes(std::size_t group) const override;
  void check(const Optimizer& optimizer) const override;
  double lr_at(const Tick& tick) const override;
  std::optional<double> momentum_at(const Tick& tick) const override;
  std::pair<const Scheduler&, Tick> in_charge(Tick tick) const;

  Options options_;
};

enum class ThresholdMode { Rel, Abs };

struct ReduceLROnPlateauOptions {
  /// Steps to wait after a reduction.
  std::int64_t cooldown = 0;
  /// A smaller change of the learning rate is not made.
  double eps = 1e-8;
  /// What the learning rate is multiplied by.
  double factor = 0.1;
  /// The lowest learning rate.
  PerGroup<double> min_lr = 0.0;
  /// Which direction is better. Unset, it is that of a logged `Metric`, and min for a plain number.
  std::optional<Mode> mode{};
  /// Steps without improvement that are let pass.
  std::int64_t patience = 10;
  /// A smaller change is no improvement.
  double threshold = 1e-4;
  /// Whether the threshold is relative or absolute.
  ThresholdMode threshold_mode = ThresholdMode::Rel;
};

/// Multiplies by `factor` when the monitored value hasn't improved for more than `patience` steps.
class ReduceLROnPlateau final : public Scheduler {
 public:
  using Options = ReduceLROnPlateauOptions;
  explicit ReduceLROnPlateau(Options options = {});

  bool needs_metric() const override { return true; }

 private:
  void check(const Optimizer& optimizer) const override;
  void save_extra_state(State& state, std::int64_t step) const override;
  void load_extra_state(const State& state) override;
  void follow(Mode direction) override;
  void observe(double metric) override;
  double lr_at(const Tick& tick) const override;

  Options options_;
  Mode mode_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
  bool reducing_ = false;
};

}  // namespace fulgur::optim
