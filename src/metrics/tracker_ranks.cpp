// How the trackers of several ranks reduce their values: all keys in one message, matched by name and summed in the
// order of the ranks, so that each rank arrives at the same bits.

#include <algorithm>
#include <tuple>

#include "base/messages.h"
#include "distributed/access.h"
#include "metrics/tracker.h"

namespace fulgur::detail {

/// One rank's part of one value.
struct Share {
  enum class Of { LatestStep, OneStep, Epoch };

  Of of = Of::Epoch;
  std::string site;
  std::string name;
  LoaderIndex loader;
  LogSettings settings;
  bool in_batches = false;
  bool can_compute = false;
  std::int64_t stamp = 0;
  std::optional<double> total;
  double weight = 0;
  MetricStates states;

  static Share from(const Series& series, Of of, const Accumulator& accumulator, std::int64_t stamp) {
    return {of,
            series.site,
            series.name,
            series.loader,
            series.settings,
            series.in_batches,
            series.updates || !series.settings.is_metric,
            stamp,
            accumulator.total ? std::optional(accumulator.total->read()) : std::nullopt,
            accumulator.weight,
            accumulator.states};
  }

  auto identity() const {
    return std::tuple(site, name, settings.suffixed ? loader : std::nullopt, settings.group, of,
                      of == Of::OneStep ? stamp : 0);
  }
};

struct Tracker::Result {
  Share::Of of;
  std::int64_t stamp;
  Series* series;
  std::optional<double> value;
};

namespace {

struct Pool {
  const Share* first;
  std::int64_t first_rank;
  std::int64_t stamp;
  Accumulator sum{};
  /// A rank that can compute the value.
  std::optional<std::int64_t> owner{};

  void add(const Share& share, std::int64_t rank) {
    require(
        share.settings.reduce == first->settings.reduce && share.settings.is_metric == first->settings.is_metric,
        "log: {:?} has another reduce_fx on rank {} than on rank {}, or is a Metric on only one. Log it alike on all.",
        share.name, rank, first_rank);
    if (share.can_compute && !owner) owner = rank;
    if (share.stamp < stamp) return;  // This rank didn't log it in the latest step.
    if (std::exchange(stamp, share.stamp) < share.stamp) sum = {};
    sum.add({.total = share.total, .weight = share.weight, .states = share.states}, share.settings.reduce);
  }
};

}  // namespace

void Tracker::note_step(Series& series, std::int64_t lane, const Accumulator& step) {
  series.step_value.reset();
  if (!training_) {
    deferred_[{lane, stamp_, &series}] = step;
    return;
  }
  series.parts[lane].step = step;
  series.parts[lane].stamp = stamp_;
  shares_steps_ = true;
}

void Tracker::synchronize() {
  exchange(/*whole_epoch=*/false);
  for (const Series& series : series_) {
    if (is_shared(series) && !series.in_batches) publish(series);
  }
}

void Tracker::exchange(bool whole_epoch) {
  if (!has_peers()) return;
  std::vector<Share> own;
  for (Series& series : series_) {
    if (!is_shared(series)) continue;
    for (auto& [step, stamp, epoch] : series.parts) {
      if (!step.empty()) own.push_back(Share::from(series, Share::Of::LatestStep, std::exchange(step, {}), stamp));
      if (series.settings.on_epoch && (whole_epoch || !series.in_batches))
        own.push_back(Share::from(series, Share::Of::Epoch, epoch, 0));
    }
  }
  for (const auto& [of, stamp, series, value] : merge_across_ranks(std::move(own))) {
    if (of == Share::Of::Epoch && value) series->epoch_value = value;
    if (of == Share::Of::LatestStep && value) show_step(*series, *value);
  }
}

std::map<std::int64_t, DeviceScalars> Tracker::deferred_rows() {
  std::map<std::int64_t, DeviceScalars> rows;
  if (!has_peers()) return rows;
  std::vector<Share> own;
  for (const auto& [where, step] : std::exchange(deferred_, {})) {
    const auto& [lane, stamp, series] = where;
    own.push_back(Share::from(*series, Share::Of::OneStep, step, stamp));
  }
  for (const auto& [of, stamp, series, value] : merge_across_ranks(std::move(own))) {
    if (!value) continue;
    show_step(*series, *value);
    series->step_value.reset();
    if (series->settings.logger) rows[stamp][series->key("_step")] = *value;
  }
  return rows;
}

std::vector<Tracker::Result> Tracker::merge_across_ranks(std::vector<Share> own) {
  const std::vector<std::vector<Share>> shares = from_all(group_, "reducing logged values", std::move(own));
  std::map<decltype(Share().identity()), Pool> pools;
  for (std::int64_t rank = 0; rank < group_.size(); ++rank) {
    for (const Share& share : shares[rank]) {
      pools.try_emplace(share.identity(), Pool{&share, rank, share.stamp}).first->second.add(share, rank);
    }
  }

  // A rank that has logged nothing of a metric has no object to compute it, so one that has tells the others.
  std::vector<std::optional<double>> values;
  bool has_metrics = false;
  for (const auto& [identity, pool] : pools) {
    const Share& share = *pool.first;
    const Series plain{.site = {}, .name = {}, .loader = {}, .settings = share.settings};
    std::optional<DeviceScalar> value;
    if (!share.settings.is_metric) value = plain.value_of(pool.sum);
    if (share.settings.is_metric && pool.owner == group_.rank())
      value = find(share.site, share.name, share.loader)->value_of(pool.sum);
    values.push_back(value ? std::optional(value->read()) : std::nullopt);
    has_metrics = has_metrics || share.settings.is_metric;
  }
  const auto computed = has_metrics ? from_all(group_, "computing metrics", values) : std::vector(1, values);

  std::vector<Result> results;
  std::size_t index = 0;
  for (const auto& [identity, pool] : pools) {
    const std::optional<double> value = computed[has_metrics ? pool.owner.value_or(0) : 0][index++];
    const Share& share = *pool.first;
    if (!share.settings.group.empty() && std::ranges::count(share.settings.group, group_.rank()) == 0) continue;
    Series* series = find(share.site, share.name, share.loader);
    if (!series) series = &add({share.site, share.name, share.loader, share.settings, share.in_batches});
    if (is_shared(*series)) results.push_back({share.of, pool.stamp, series, value});
  }
  return results;
}

}  // namespace fulgur::detail
