#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <fulgur/base/duration.h>
#include <fulgur/core/callback.h>

namespace fulgur {

struct ProgressBarOptions {
  /// The time between lines when standard output is not a terminal.
  Duration line_interval = std::chrono::seconds(10);
};

/// Shows the position, rate, time left and `prog_bar` values on standard output: as a bar that is redrawn ten times a
/// second on a terminal, and as an occasional plain line elsewhere. The Trainer adds one unless `enable_progress_bar`
/// is off.
class ProgressBar : public Callback {
 public:
  using Options = ProgressBarOptions;

  explicit ProgressBar(Options options = {}) : options_(options) {}

  void setup(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;
  void on_train_batch_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override { advance(context, training_, event.step); }
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event&) override { finish(context, training_); }

  void on_validation_batch_start(Context& context, const Event& event) override;
  void on_validation_batch_end(Context& context, const Event& event) override { evaluated(context, event.step); }
  void on_validation_end(Context& context, const Event& event) override;
  void on_test_batch_start(Context&, const Event& event) override { evaluating("Testing", event.step); }
  void on_test_batch_end(Context& context, const Event& event) override { evaluated(context, event.step); }
  void on_predict_batch_start(Context&, const Event& event) override { evaluating("Predicting", event.step); }
  void on_predict_batch_end(Context& context, const Event& event) override { evaluated(context, event.step); }
  void on_exception(Context& context, const Event& event) override;

 private:
  /// One pass over one loader.
  struct Task {
    std::string label;
    std::int64_t done = 0;
    std::int64_t resumed_at = 0;
    std::optional<std::int64_t> total{};
    double started = 0;
    double updated = 0;
  };

  void evaluating(std::string label, const Step& step);
  void evaluated(Context& context, const Step& step);
  void advance(Context& context, Task& task, const Step& step);
  /// A line that `is_passing` may have older values, rather than wait for the device.
  void show(Context& context, const Task& task, bool is_passing = false);
  void finish(Context& context, const Task& task);
  void end_line();

  Options options_;
  Task training_;
  Task evaluation_;
  bool on_terminal_ = false;
  bool line_is_open_ = false;
  double next_update_ = 0;
  std::string last_line_;
};

}  // namespace fulgur
