#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <torch/csrc/autograd/anomaly_mode.h>

#include "launch/signals.h"
#include "loops/evaluation_loop.h"
#include "loops/learner.h"
#include "loops/module_state.h"
#include "loops/run.h"
#include "loops/validation_schedule.h"

namespace fulgur::detail {

/// Trains by moving the run's cursor on, one piece of work at a time.
class FitLoop {
 public:
  /// `save_for_signal` requests a checkpoint, and returns its path.
  FitLoop(Run& run, std::function<std::filesystem::path()> save_for_signal);

  void run();

  /// The same in parts, for a caller that brings the batches. The state of `source`, if any, stands for the stream's.
  void begin(Stateful* source);
  bool done() const;
  void train_on(AnyBatch batch);
  void end();

 private:
  void check_sanity();
  void begin_training();
  void end_training();

  /// Does what the cursor says comes next, and passes a safe point. Between two calls, no user code is running and no
  /// state is half changed.
  void advance();
  void start_epoch();
  void train_batch();
  void agree_after_batch();
  void write_step_row();
  void validate();
  void run_validation();
  void finish_batch();
  void end_epoch();

  /// Between two pieces of work: saves what was requested, and throws `Interrupted` if a signal has come.
  void pass_safe_point();

  /// Collective. Hands the run this loop's part of a checkpoint, which is whole only on rank 0.
  void record_state();
  State rank_state(std::int64_t lane);
  /// The first comes before the hooks that start a fit, and the second after them, so that what they draw and log again
  /// doesn't count twice.
  void restore_position(Checkpoint& checkpoint);
  void restore_rest(Checkpoint& checkpoint);
  bool restore_ranks(const State& training);
  void restore_rank(const State& rank, std::int64_t lane);
  void start_ranks();
  void warn_if_inexact(const LimitedLoader& loader, std::optional<std::int64_t> earlier_size) const;

  void load_data();
  void load(Stage stage, std::int64_t epoch);
  /// Returns whether it has.
  bool reload_if_due(Stage stage);
  void plan_validation();
  bool validates();
  const LimitedLoader& training_loader();
  void fetch_batches();
  void open_feeds();
  /// Collective.
  void end_with_shortest_stream(Step& step);

  bool validation_is_due() const;
  bool stopping() const;
  bool out_of_steps() const;
  bool finished() const;
  Cursor::Next batch_or_epoch_end() const;

  Run& run_;
  const TrainerOptions& options_;
  Cursor& cursor_;
  std::function<std::filesystem::path()> save_for_signal_;
  ModuleFlags flags_;
  Learner learner_;
  EvaluationLoop validation_;
  Tracker tracker_;
  /// By lane.
  std::vector<Feed> feeds_;
  std::vector<Feed::Item> items_;
  /// Unset if there is no validation.
  std::optional<ValidationSchedule> schedule_;
  /// The training stream's state after the latest batch, and whether the stream itself may be elsewhere.
  State stream_position_;
  bool stream_must_seek_ = false;
  bool has_written_row_ = false;

  /// From `on_train_start` on.
  struct Underway {
    Underway(Run& run, Tracker& tracker);

    ScopedValue<Tracker*> logging;
    std::optional<torch::autograd::DetectAnomalyGuard> anomalies;
    std::optional<SignalScope> signals;
  };

  std::optional<Underway> underway_;
  Stateful* source_ = nullptr;
  bool ends_early_ = false;
  std::int64_t validated_after_ = -1;
};

}  // namespace fulgur::detail
