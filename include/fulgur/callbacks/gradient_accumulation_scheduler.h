#pragma once

#include <cstdint>
#include <map>

#include <fulgur/core/callback.h>

namespace fulgur {

struct GradientAccumulationSchedulerOptions {
  /// From which epoch on to accumulate how many batches: `{{0, 8}, {4, 2}}`, or in YAML `{0: 8, 4: 2}`. Before the
  /// first entry it is one.
  std::map<std::int64_t, std::int64_t> scheduling{};
};

/// Changes `accumulate_grad_batches` from epoch to epoch.
class GradientAccumulationScheduler : public Callback, public detail::AccumulationPlan {
 public:
  using Options = GradientAccumulationSchedulerOptions;

  explicit GradientAccumulationScheduler(Options options);

  bool counts_epochs() const override { return plan().size() > 1; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;

 private:
  const std::map<std::int64_t, std::int64_t>& plan() const final { return options_.scheduling; }

  Options options_;
};

}  // namespace fulgur
