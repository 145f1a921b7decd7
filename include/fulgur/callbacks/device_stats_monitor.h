#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include <fulgur/core/callback.h>

namespace fulgur {

struct DeviceStatsMonitorOptions {
  /// Every statistic of a GPU's allocator, rather than the short set.
  bool all_stats = false;
  /// Whether to log the CPU's statistics. Unset, only if the run is on the CPU.
  std::optional<bool> cpu_stats{};
};

/// Sends rank 0's device statistics and timings to the loggers, as `DeviceStatsMonitor.{hook}/{metric}`, at the start
/// and end of the batches that `log_every_n_steps` picks. `fulgur stats` explains each.
class DeviceStatsMonitor : public Callback {
 public:
  using Options = DeviceStatsMonitorOptions;

  explicit DeviceStatsMonitor(Options options = {}) : options_(options) {}

  void setup(Context& context, const Event& event) override;
  void on_train_batch_start(Context& context, const Event& event) override { start(context, event, "train"); }
  void on_train_batch_end(Context& context, const Event&) override { end(context, "train"); }
  void on_validation_batch_start(Context& context, const Event& event) override { start(context, event, "validation"); }
  void on_validation_batch_end(Context& context, const Event&) override { end(context, "validation"); }
  void on_test_batch_start(Context& context, const Event& event) override { start(context, event, "test"); }
  void on_test_batch_end(Context& context, const Event&) override { end(context, "test"); }

 private:
  void start(Context& context, const Event& event, std::string_view loop);
  void end(Context& context, std::string_view loop);
  void write(Context& context, const std::string& hook, Scalars stats);

  Options options_;
  std::shared_ptr<Accelerator> cpu_;
  std::optional<double> started_;
  std::optional<double> ended_;
};

}  // namespace fulgur
