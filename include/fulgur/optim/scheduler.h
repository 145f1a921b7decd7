#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulgur/base/choices.h>
#include <fulgur/optim/optimizer.h>

namespace fulgur::detail {
struct SchedulerAccess;
}

namespace fulgur::optim {

/// Where a schedule stands, for one parameter group.
struct Tick {
  /// The group's learning rate before any scheduler changed it.
  double base_lr = 0;
  std::size_t group = 0;
  /// Its learning rate now. Schedulers that build on this one can be chained.
  double lr = 0;
  /// 0 before training, and then the number of `step` calls.
  std::int64_t step = 0;
};

/// Changes an optimizer's learning rates. To write your own, override `lr_at`.
class Scheduler : public Stateful {
 public:
  /// Binds the scheduler to `optimizer`, and sets the first learning rates. `Optimization` calls this. Once the
  /// optimizer is gone, `step` throws.
  void attach(Optimizer& optimizer);

  /// Moves one step on. The Trainer calls this, except in manual optimization.
  void step(std::optional<double> metric = std::nullopt);

  /// Whether `step` needs a monitored value. The Trainer then steps it after validation rather than before.
  virtual bool needs_metric() const { return false; }

  /// When it is stepped unless its `ScheduleOptions` say.
  virtual Interval usual_interval() const { return Interval::Epoch; }

  /// The position, under PyTorch's names. The options are not saved: they stay those of the program that resumes.
  State state_dict() const final;
  void load_state_dict(const State& state) final;

 protected:
  /// Stands in for a length that the run has yet to give.
  static constexpr std::int64_t unknown_length = 1'000'000;

  /// For a schedule that spans the run: the name of the option with its length, for as long as that is unset. `fit`
  /// then calls `set_length`, and asks for the rates of step 0 again.
  virtual std::string_view missing_length() const { return {}; }
  virtual void set_length(std::int64_t /*steps*/) {}

  /// Override both if `lr_at` depends on more than its `Tick`.
  virtual void save_extra_state(State& /*state*/, std::int64_t /*step*/) const {}
  virtual void load_extra_state(const State& /*state*/) {}

  /// What to note in a group's `scheduling` at the start.
  virtual Scalars notes(std::size_t /*group*/) const { return {}; }

  /// Throws if the scheduler can't drive `optimizer`.
  virtual void check(const Optimizer& /*optimizer*/) const {}

  /// Is told which direction of the monitored value is better, if the Trainer steps it.
  virtual void follow(Mode /*direction*/) {}

  /// Receives the monitored value before the step's learning rates are asked for.
  virtual void observe(double /*metric*/) {}

  virtual double lr_at(const Tick& tick) const = 0;
  virtual std::optional<double> momentum_at(const Tick& /*tick*/) const { return std::nullopt; }

 private:
  friend class SequentialLR;
  friend detail::SchedulerAccess;

  /// Whether `lr_at` depends on its `Tick` alone, so that it can be asked about any step.
  virtual bool can_replay() const;
  /// The rate at `step` if nothing else ever changed it.
  double replay(std::size_t group, double base_lr, std::int64_t step) const;
  void give_length(std::int64_t steps);
  void apply(Optimizer& optimizer);

  std::optional<std::weak_ptr<Optimizer>> optimizer_;
  std::int64_t steps_ = 0;
  /// For each group, the step at which the scheduler first set its rate.
  std::vector<std::int64_t> first_steps_;
};

/// One value for all parameter groups, or a list with one for each.
template <class T>
class PerGroup {
 public:
  PerGroup() = default;
  template <std::convertible_to<T> One>
    requires(std::is_arithmetic_v<One> || std::invocable<One, std::int64_t>)
  PerGroup(One value) : values_(1, T(std::move(value))) {}
  PerGroup(std::initializer_list<T> values) : values_(values) {}
  PerGroup(std::vector<T> values) : values_(std::move(values)) {}

  std::size_t size() const { return values_.size(); }
  const T& operator[](std::size_t group) const { return values_.at(values_.size() == 1 ? 0 : group); }

 private:
  std::vector<T> values_;
};

}  // namespace fulgur::optim
