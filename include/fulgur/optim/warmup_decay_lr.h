#pragma once

#include <cstdint>
#include <optional>

#include <fulgur/base/amount.h>
#include <fulgur/optim/scheduler.h>

namespace fulgur::optim {

enum class Decay { Linear, Cosine, Constant };

struct WarmupDecayLROptions {
  /// How the learning rate falls after the warm-up.
  Decay decay = Decay::Linear;
  /// The factor on the learning rate at the end.
  double end_factor = 0;
  /// Steps until the end, warm-up included. Unset, they are those of the run.
  std::optional<std::int64_t> total_steps{};
  /// The steps in which the learning rate rises from 0: a count, or a fraction of all, which is rounded up.
  Amount warmup_steps = 0.1;
};

/// Rises in a straight line to each group's learning rate, and then falls. Its rates are those of Transformers'
/// schedules "linear", "cosine" and "constant_with_warmup". After `total_steps` it stays where it is.
class WarmupDecayLR final : public Scheduler {
 public:
  using Options = WarmupDecayLROptions;
  explicit WarmupDecayLR(Options options = {});

  Interval usual_interval() const override { return Interval::Step; }

 private:
  std::string_view missing_length() const override;
  void set_length(std::int64_t steps) override { options_.total_steps = steps; }
  bool can_replay() const override { return true; }
  double lr_at(const Tick& tick) const override;

  Options options_;
};

}  // namespace fulgur::optim
