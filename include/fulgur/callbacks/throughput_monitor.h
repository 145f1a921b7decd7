#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include <fulgur/core/callback.h>

namespace fulgur {

struct ThroughputMonitorOptions {
  /// A batch's samples, or its tokens. Empty, it is the length of the batch's first tensor.
  std::function<std::int64_t(const AnyBatch&)> batch_size_fn{};
};

/// Logs `train/batches_per_sec` and `train/samples_per_sec` on logging steps, over the time since the last without
/// validation; and the same under `validate/` and `test/` for each such pass. They are rank 0's, times the ranks.
class ThroughputMonitor : public Callback {
 public:
  using Options = ThroughputMonitorOptions;

  explicit ThroughputMonitor(Options options = {}) : options_(std::move(options)) {}

  void on_train_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;
  void on_validation_start(Context& context, const Event& event) override;
  void on_validation_batch_end(Context&, const Event& event) override { count(evaluation_, event); }
  void on_validation_end(Context& context, const Event& event) override;
  void on_test_start(Context& context, const Event& event) override { on_validation_start(context, event); }
  void on_test_batch_end(Context&, const Event& event) override { count(evaluation_, event); }
  void on_test_end(Context& context, const Event& event) override;

 private:
  struct Window {
    double start = 0;
    double batches = 0;
    double samples = 0;
  };

  void count(Window& window, const Event& event) const;
  static void report(Context& context, std::string_view loop, Window& window, std::int64_t ranks);

  Options options_;
  Window training_;
  Window evaluation_;
};

}  // namespace fulgur
