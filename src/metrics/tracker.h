#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include <fulgur/data/any_batch.h>
#include <fulgur/metrics/log_options.h>

#include "base/scope.h"
#include "distributed/own_ranks.h"
#include "metrics/latest_values.h"
#include "metrics/rank_reduction.h"
#include "metrics/series.h"
#include "metrics/site.h"

namespace fulgur::detail {

/// Collects what one loop logs during one epoch, and keeps the `LatestValues` up to date with it.
///
/// `log` never talks to other ranks. The loop calls the collective methods where something is about to read.
class Tracker : NonCopyable {
 public:
  /// Callbacks see step values only from training. `latest` must not be cleared while the tracker has values.
  Tracker(LatestValues& latest, Group group, const OwnRanks& ranks, bool training)
      : latest_(latest), group_(std::move(group)), ranks_(ranks), training_(training) {}
  ~Tracker() { clear(); }

  bool is_for_training() const { return training_; }

  /// Ranks give a batch the same `stamp` if its values belong together. Accumulated batches have the same `group`.
  void begin_batch(LoaderIndex loader, std::int64_t stamp, std::int64_t group);
  void show_batch(AnyBatch batch);
  void end_batch();

  void log(const Site& site, std::string_view name, const LogValue& value, const LogOptions& options);

  /// The latest step values that are meant for loggers.
  DeviceScalars step_row(LoaderIndex loader) const;

  /// The reduced values that are meant for loggers: those of `loader` and of no loader, or else all.
  DeviceScalars epoch_row(LoaderIndex loader = std::nullopt) const;

  /// Collective. Reduces the epoch's values and makes them the latest. Values logged outside batches are at once.
  void publish_epoch();

  /// Collective. Reduces the latest step values over the ranks, and the values logged outside batches.
  void synchronize();

  /// Whether this rank has ever logged a step value that `synchronize` has to reduce.
  bool shares_steps() const { return shares_steps_; }

  /// Ranks evaluate at their own pace, and so exchange their step values afterwards. Collective; by stamp.
  std::map<std::int64_t, DeviceScalars> deferred_rows();

  /// Forgets the epoch, and resets its metrics.
  void clear();

  /// Collective. Comes before `state_dict`, since a resumed run may have no chance to compute a metric itself.
  void reduce_epoch();

  /// The partial sums of one own rank. Loading adds to a cleared tracker, whose latest values have been restored.
  State state_dict(std::int64_t index) const;
  void load_state_dict(const State& state, std::int64_t index);
  /// The same for the ranks of a run that had other ones. The first own rank takes over what was to be reduced.
  void merge_state_dict(const State& state, bool is_first);

  /// A `Metric` that is updated in batches, and not logged there, is saved under its number after this one.
  void count_metrics_from(std::int64_t number) { first_metric_ = number; }

  /// Throws if loading `state` would.
  static void check(const State& state);

 private:
  struct Result {
    Contribution::Of of;
    std::int64_t stamp;
    Series* series;
    std::optional<Reading> value;
  };

  static LogSettings settings_for(const Site& site, std::string_view name, const LogValue& value,
                                  const LogOptions& options);
  bool is_shared(const Series& series) const { return series.settings.synced && has_peers(); }
  bool shares_step_of(const Series& series) const { return series.settings.synced_steps && has_peers(); }
  bool has_peers() const { return group_.size() > 1 || ranks_.count > 1; }
  std::int64_t current() const { return ranks_.current.value_or(0); }
  Series* find(std::string_view site, std::string_view name, LoaderIndex loader);
  Series& series_for(const Site& site, std::string_view name, const LogSettings& settings);
  Series& add(Series series);
  void log_number(Series& series, const DeviceScalar& value, std::optional<std::int64_t> batch_size);
  void log_weighted(Series& series, const DeviceScalar& value, const DeviceScalar& weight);
  void restore_unlogged(const State& state);
  void log_metric(Series& series, const Metric& metric);
  void show_step(Series& series, const Reading& value);
  std::vector<DeviceScalar*> slots(const Series& series, std::string_view fork, bool for_callbacks,
                                   std::optional<std::size_t> of_class = {});
  void publish(const Series& series);
  std::int64_t inferred_batch_size(std::string_view name);
  void note_step(Series& series, std::int64_t index, const Accumulator& step);
  void exchange(bool whole_epoch);
  std::vector<Result> merge_across_ranks(std::vector<Contribution> own);

  LatestValues& latest_;
  Group group_;
  const OwnRanks& ranks_;
  bool training_;
  std::deque<Series> series_;
  std::unordered_multimap<std::string_view, Series*> by_name_;
  AnyBatch batch_;
  std::optional<std::int64_t> batch_size_;
  LoaderIndex loader_;
  std::int64_t stamp_ = 0;
  std::int64_t group_number_ = 0;
  std::int64_t first_metric_ = 0;
  /// The metrics that have been updated in its batches, by their numbers.
  MetricUpdates::Seen updated_;
  /// By own rank and stamp.
  std::map<std::tuple<std::int64_t, std::int64_t, Series*>, Accumulator> deferred_;
  bool shares_steps_ = false;
  bool warned_of_batch_size_ = false;
};

}  // namespace fulgur::detail
