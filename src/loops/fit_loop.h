#pragma once

#include <memory>
#include <optional>
#include <set>

#include <torch/csrc/autograd/anomaly_mode.h>

#include "launch/signals.h"
#include "loops/evaluation_loop.h"
#include "loops/fit_checkpointer.h"
#include "loops/run_files.h"
#include "loops/validation_schedule.h"

namespace fulgur::detail {

/// Trains by moving the Trainer's cursor on, one piece of work at a time.
class FitLoop {
 public:
  /// See `TrainingFeeds` for `source`.
  FitLoop(CallParts& parts, RunFiles& files, Stateful* source);

  /// For a new fit of the same Trainer. An epoch that an exception cut short starts over.
  static void rewind(TrainerState& trainer);

  /// Resumes from `start` unless that is null. Its weights have been loaded. The first step checks it, restores the
  /// cursor and the optimizers, and changes no file.
  void prepare(std::unique_ptr<StartingPoint> start);
  void begin();
  /// Between the two. Null unless it resumes a position.
  const FitState* resumed() const { return start_ ? start_->resumed.get() : nullptr; }
  /// Then too: whether there will be nothing to train.
  bool finished() const;
  bool done() const;

  /// Does what the cursor says comes next, and passes a safe point. Between two calls, no user code is running and no
  /// state is half changed.
  void advance();

  /// In place of `advance`, for a caller that brings the batches.
  void train_on(AnyBatch batch);
  /// Collective, between two of those. A validation on this rank's `batch`, which may be null. Before `begin`, no
  /// callback acts on it.
  Scalars validate_on(const AnyBatch& batch);
  /// Collective, then too. What monitors these keys acts on their values, which have just been logged.
  void review(const std::set<std::string>& keys);

  /// Collective, then too. For a module whose tensors have got their shapes since `begin`.
  void take_new_shapes() { updater_.attach(); }

  /// Collective, between two of those. Returns once the file is there.
  void save_now(const std::filesystem::path& path, const SaveOptions& options);

  /// Whether it is training, and would answer a signal.
  bool handles_signals() const { return training_ && training_->signals; }
  /// Collective. Between two steps, saves and throws `Interrupted` as if `signal` had come.
  void stop_for(int signal);
  void end();

 private:
  using Next = Cursor::Next;

  void take_over(StartingPoint* start);
  void restore_position(StartingPoint& start);
  void load_data();
  /// Asks for the loaders again if `reload_dataloaders_every_n_epochs` have passed, and returns whether it has.
  bool reload_if_due(Stage stage, std::optional<std::int64_t>& loaded_in);
  void plan_validation();
  void check_sanity();
  void begin_training(std::unique_ptr<StartingPoint> start);
  void resume(const StartingPoint& start);
  /// Both return whether a file has the weights with which this call has ended training.
  bool end_training();
  bool keep_final_weights();

  void start_epoch();
  void train_batch();
  void end_data();
  void write_step_row();
  void validate();
  void validate_latest_step();
  void run_validation();
  void run_validation(c10::function_ref<void()> evaluate);
  void answer_values(const std::set<std::string>& keys);
  void finish_due_work();
  void finish_batch();
  void end_epoch();

  /// Between two pieces of work: saves what was requested, and throws `Interrupted` if a signal has come.
  void pass_safe_point();

  bool validates() { return loaders_.of(Stage::Validate).has_value(); }
  bool validation_is_due() const;
  bool closing_validation_is_due() const;
  /// Whether a request ends training once so many epochs are finished.
  bool stops_after(std::int64_t epochs) const;
  bool stopping() const { return stops_after(cursor_.epoch); }
  bool out_of_steps() const;
  bool is_past_its_limits() const;
  Next batch_or_epoch_end() const;

  /// What holds from `on_train_start` to `on_train_end`.
  struct TrainingScope {
    TrainingScope(CallParts& parts, Tracker& tracker);

    ScopedValue<Tracker*> logging;
    std::optional<torch::autograd::DetectAnomalyGuard> anomalies;
    std::optional<SignalScope> signals;
  };

  CallParts& parts_;
  TrainerState& trainer_ = parts_.trainer;
  const TrainerOptions& options_ = trainer_.options;
  Cursor& cursor_ = trainer_.cursor.cursor_;
  Context& context_ = parts_.context;
  UserCode& user_ = parts_.user;
  Consensus& consensus_ = parts_.consensus;
  Loaders& loaders_ = parts_.loaders;
  RunFiles& files_;
  Updater updater_;
  /// After `configure_optimizers`: what that freezes is for the resumed run's to say again.
  ModuleFlags flags_;
  EvaluationLoop validation_;
  Tracker tracker_;
  TrainingFeeds feeds_;
  FitCheckpointer checkpointer_{parts_, flags_, updater_, tracker_, feeds_};
  /// From `prepare` until `begin`.
  std::unique_ptr<StartingPoint> start_;
  /// The next batch of each own rank.
  std::vector<Feed::Item> items_;
  /// Unset if there is no validation.
  std::optional<ValidationSchedule> schedule_;
  std::optional<TrainingScope> training_;
  bool has_written_row_ = false;
  bool ends_early_ = false;
  /// While `train_on` has a batch that it has yet to train on.
  bool holds_callers_batch_ = false;
  std::int64_t validated_after_ = -1;
  /// The batches after which an earlier call has ended the run. `on_train_end` must not change its weights twice.
  std::optional<std::int64_t> ended_after_;
};

}  // namespace fulgur::detail
