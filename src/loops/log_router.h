#pragma once

#include "base/scope.h"
#include "diagnostics/profiler.h"
#include "loops/trainer_state.h"
#include "metrics/async_reader.h"
#include "metrics/tracker.h"
#include "parallel/consensus.h"

namespace fulgur::detail {

/// Takes logged values from user code to the tracker of the running loop, and rows from the loops to the loggers.
class LogRouter {
 public:
  /// `profiler` may be null.
  LogRouter(TrainerState& trainer, Group group, Consensus& consensus, Profiler* profiler)
      : trainer_(trainer), group_(std::move(group)), consensus_(consensus), profiler_(profiler) {}

  // For `Context`, which describes them

  void log(const Site& site, std::string_view name, const LogValue& value, const LogOptions& options);
  void log_metrics(const Scalars& metrics);
  std::int64_t step() const { return evaluation_step_ ? *evaluation_step_ : training_step(); }
  bool is_sanity_check() const { return is_sanity_check_; }
  bool should_log() const;
  std::optional<double> metric(std::string_view name) const;
  std::optional<double> shared_metric(std::string_view name);
  bool is_current(std::string_view name);
  Mode better_direction(std::string_view name) const;
  Scalars peek_progress_bar_metrics() { return progress_reader_.read(trainer_.latest.progress_bar); }

  // For the loops

  ScopedValue<Tracker*> log_into(Tracker& tracker) { return {tracker_, &tracker}; }
  Tracker& tracker() { return *tracker_; }
  bool in_training() const { return tracker_ != nullptr && tracker_->is_for_training(); }

  /// Training's place on the loggers' axis. While it looks back, that is the latest step rather than the coming one.
  std::int64_t training_step() const {
    return std::max<std::int64_t>(trainer_.cursor->logger_step - (looks_back_ ? 1 : 0), 0);
  }
  ScopedValue<bool> look_back() { return {looks_back_, true}; }
  /// Meanwhile the loops write no rows.
  ScopedValue<bool> check_sanity(bool is_one = true) { return {is_sanity_check_, is_one}; }

  /// An evaluation loader's count of batches stands in for training's steps meanwhile.
  ScopedValue<const std::int64_t*> count_steps_in(const std::int64_t& step) { return {evaluation_step_, &step}; }

  /// Sends `row` to the loggers, at `step`.
  void write(const DeviceScalars& row, std::int64_t step);

  /// The same with the epoch added, unless the row has a "step" of its own.
  void write_with_epoch(DeviceScalars row, std::int64_t step);

  /// Rows wait from the first of these until the second.
  void hold_rows() { held_.emplace(); }
  void release_rows();

  void log_hyperparameters(const Value& of_module, const Value& of_data) const;

  /// Collective. Tells the other ranks where rank 0 logs, and whether it does.
  void share_log_dir();

 private:
  TrainerState& trainer_;
  Group group_;
  Consensus& consensus_;
  Profiler* profiler_;
  AsyncReader progress_reader_{trainer_.hardware.device()};
  Tracker* tracker_ = nullptr;
  const std::int64_t* evaluation_step_ = nullptr;
  std::optional<std::vector<std::pair<DeviceScalars, std::int64_t>>> held_;
  bool looks_back_ = false;
  bool is_sanity_check_ = false;
};

}  // namespace fulgur::detail
