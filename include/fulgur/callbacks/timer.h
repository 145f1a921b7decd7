#pragma once

#include <map>
#include <optional>

#include <fulgur/base/choices.h>
#include <fulgur/base/duration.h>
#include <fulgur/core/callback.h>

namespace fulgur {

struct TimerOptions {
  /// Ask to stop after training for this long. Unset, the timer only measures.
  std::optional<Duration> duration{};
  /// Whether to look at the time after each batch or each epoch.
  Interval interval = Interval::Step;
  /// Say so when the time is up.
  bool verbose = true;
};

/// Measures the time spent in each loop, and limits that of training. The Trainer's `max_time` adds one.
class Timer : public Callback {
 public:
  using Options = TimerOptions;

  explicit Timer(Options options = {});

  /// Seconds so far. `Stage::Fit` includes the validation within it.
  double time_elapsed(Stage stage = Stage::Fit) const;

  /// Seconds of training left, if there is a limit.
  std::optional<double> time_remaining() const;

  bool counts_epochs() const override { return options_.interval == Interval::Epoch; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_start(Context&, const Event&) override { start(Stage::Fit); }
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context&, const Event&) override { stop(Stage::Fit); }
  void on_validation_start(Context&, const Event&) override { start(Stage::Validate); }
  void on_validation_end(Context&, const Event&) override { stop(Stage::Validate); }
  void on_test_start(Context&, const Event&) override { start(Stage::Test); }
  void on_test_end(Context&, const Event&) override { stop(Stage::Test); }
  void on_predict_start(Context&, const Event&) override { start(Stage::Predict); }
  void on_predict_end(Context&, const Event&) override { stop(Stage::Predict); }
  void on_exception(Context& context, const Event& event) override;

  /// A resumed run goes on counting.
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  struct Watch {
    double earlier = 0;
    std::optional<double> running_since;
  };

  void start(Stage stage);
  void stop(Stage stage);
  void check(Context& context) const;

  Options options_;
  std::map<Stage, Watch> watches_;
  /// Whether its state is that of an earlier `fit`, rather than new or loaded.
  bool is_used_ = false;
};

}  // namespace fulgur
