#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/choices.h>
#include <fulgur/base/duration.h>
#include <fulgur/core/callback.h>

namespace fulgur {

/// Set at most one of `every_n_epochs`, `every_n_train_steps` and `train_time_interval`. With none, it is every epoch.
struct ModelCheckpointOptions {
  /// Write `{val_loss}` as `val_loss=0.25` rather than `0.25`.
  bool auto_insert_metric_name = true;
  /// Where the files go. Empty, it is `checkpoints/` in the run's folder.
  std::filesystem::path dirpath{};
  /// Add `-v1`, `-v2`, ... to a name that is taken, rather than overwrite the file. A branch always does.
  bool enable_version_counter = true;
  /// Look only in every Nth epoch. With none of the three intervals set, it is 1.
  std::optional<std::int64_t> every_n_epochs{};
  /// Look after every N optimizer steps, in place of `every_n_epochs`.
  std::optional<std::int64_t> every_n_train_steps{};
  /// Without `.ckpt`. A field is `epoch`, `step` or a logged key, and may have one of Python's formats:
  /// `{epoch:02d}-{val_loss:.2f}`.
  std::string filename = "{epoch}-{step}";
  /// Which direction is better. Unset, it is that of a logged `Metric`, and min for a plain number.
  std::optional<Mode> mode{};
  /// The logged key that ranks checkpoints. Empty, the newest is the best.
  std::string monitor{};
  /// Keep the newest state as `last.ckpt` at each look, and not only at the end.
  bool save_last = false;
  /// Look at the end of each training epoch rather than after each validation. Unset, it is true unless validation
  /// happens more or less often than once an epoch.
  std::optional<bool> save_on_train_epoch_end{};
  /// How many of the best to keep; -1 is all. More than one needs `monitor`.
  std::int64_t save_top_k = 1;
  /// Leave out the parameters that are frozen and were never trained. Whoever loads the file must have them already.
  bool save_trained_only = false;
  /// Leave out what only resuming needs.
  bool save_weights_only = false;
  /// Look whenever this much time has passed, in place of the other two intervals.
  std::optional<Duration> train_time_interval{};
  /// Say at each look what was saved.
  bool verbose = false;
};

/// Saves checkpoints during `fit`, and deletes those that are no longer among the best. The Trainer adds one unless
/// `enable_checkpointing` is off.
class ModelCheckpoint : public CheckpointKeeper {
 public:
  using Options = ModelCheckpointOptions;

  struct Ranked {
    std::string path;
    double score;
  };

  explicit ModelCheckpoint(Options options = {});

  /// The options in effect: `dirpath` is absolute, and the intervals that were unset have their values.
  const Options& options() const { return options_; }

  /// Empty until there is such a file.
  const std::string& best_model_path() const { return kept_.best; }
  const std::string& last_model_path() const { return kept_.last; }

  /// With a `monitor`: the best value, and the files that are kept, from the oldest. NaN is not ranked.
  std::optional<double> best_model_score() const;
  const std::vector<Ranked>& best_k_models() const { return kept_.ranked; }

  Files files() const override;
  std::filesystem::path request_last(Context& context) override;

  bool counts_epochs() const override { return options_.every_n_epochs > 1; }
  bool monitors_metrics() const override { return true; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_validation_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

  std::string state_key() const override;
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  /// Whether to save a state that has no score, while the ranking has room. It is then all that a run can resume from.
  virtual bool keeps_unranked() const { return true; }

  /// The files that this callback answers for.
  struct Kept {
    std::filesystem::path folder{};
    std::vector<Ranked> ranked{};
    std::string best{};
    std::string last{};
    /// The newest file that could not be ranked, which stays until there is a newer one.
    std::string unranked{};
    /// The progress at the latest save, and at that of `last`.
    std::int64_t step = 0;
    std::int64_t last_step = 0;
    /// What tells this ranking's files from others, or 0 if they don't say; and how many it has ever had.
    std::int64_t ranking_id = 0;
    std::int64_t ever_ranked = 0;
    /// Whether `ranked` is just the part that a checkpoint holds of a long ranking.
    bool is_abridged = false;
    /// Whether the run began as a branch, and so the other files in the folder may be its parent's.
    bool is_branch = false;
  };

  void move_to(const std::filesystem::path& folder, bool files_moved_too);
  void check_ranking(Context& context);
  /// It grows whenever the weights may have changed.
  std::int64_t progress(const Context& context) const { return context.global_step() + manual_batches_; }
  bool looks_at_epoch_end(Context& context) const;
  bool epoch_is_due(const Context& context) const;
  bool has_current_values(Context& context) const;
  std::optional<double> current_score(Context& context, bool must_exist) const;
  void look(Context& context, bool is_usual_place);
  bool finds_sound_weights(Context& context);
  void rank(Context& context, double score);
  void save_newest(Context& context);
  void save_unranked(Context& context);
  void save_last(Context& context);
  std::string free_path(Context& context, const std::string& stem, const std::string& reusable) const;
  void request(Context& context, const std::string& path, std::vector<std::string> replaced);

  Options options_;
  /// The option, or else the monitored value's own direction.
  Mode mode_ = options_.mode.value_or(Mode::Min);
  Kept kept_;
  /// What `kept_` goes back to if the saves that it counts on don't happen.
  Kept on_disk_;
  /// A save is due, and waits for values of the same weights that are about to be logged.
  bool is_due_ = false;
  /// A save was due while the monitored value was missing or outdated. The next one is ranked in its place.
  bool waiting_for_value_ = false;
  bool has_validated_ = false;
  /// The progress at the latest validation that gave a score, and whether hooks are known to change the weights after
  /// one.
  std::int64_t scored_at_ = -1;
  bool scores_go_stale_ = false;
  /// Whether its state is that of an earlier `fit`, rather than new or loaded.
  bool is_used_ = false;
  bool has_warned_of_nan_ = false;
  /// In manual optimization, a batch may change the weights without a step.
  std::int64_t manual_batches_ = 0;
  std::int64_t seen_step_ = 0;
  double clock_start_ = 0;
};

}  // namespace fulgur
