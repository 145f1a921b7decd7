#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <fulgur/metrics/metric.h>

namespace fulgur::detail {

class Recorder;

/// See `Merge::Moments`.
at::Tensor merged_moments(const at::Tensor& one, const at::Tensor& other);

/// Some contributions to a `Metric`'s states, merged. Its tensors are never changed in place, so copies are cheap.
struct MetricStates {
  struct Entry {
    Merge merge = Merge::Sum;
    /// One, unless they are to be concatenated.
    std::vector<at::Tensor> parts;
  };

  std::map<std::string, Entry, std::less<>> entries;

  bool empty() const { return entries.empty(); }
  void add(const std::string& name, Merge merge, const at::Tensor& part);
  void add(const MetricStates& other);

  State state_dict() const;
  static MetricStates from_state(const State& state);
};

/// A `Metric`'s updates. Trackers share it, and so may outlive the metric.
class MetricUpdates : public std::enable_shared_from_this<MetricUpdates> {
 public:
  using Seen = std::map<std::int64_t, std::weak_ptr<MetricUpdates>>;

  /// Metrics are numbered in the order in which a thread makes them, which a program repeats when it resumes.
  static std::shared_ptr<MetricUpdates> make(const Metric& owner);
  /// Null if there is none.
  static std::shared_ptr<MetricUpdates> numbered(std::int64_t number);
  /// If set, each metric that this thread updates is noted there.
  static constinit thread_local Seen* watcher;

  static const std::shared_ptr<MetricUpdates>& of(const Metric& metric) { return metric.updates_; }

  void add(const std::string& name, Merge merge, const at::Tensor& part);
  MetricStates whole() const;
  /// The name of the metric's class; empty if that is gone.
  std::string kind() const;
  void clear();

  /// The metric's value for `states`. Throws, naming `key`, if the metric is gone.
  at::Tensor value_of(const MetricStates& states, std::string_view key) const;

  /// What tells it from other metrics in a recording, which from now on holds only while the metric lives.
  std::string recorded_name(Recorder& recorder) const;

  const Metric* metric = nullptr;
  std::int64_t number = 0;
  MetricStates earlier;
  /// The updates since the metric was last logged in a batch. Once it has been, the next update starts a new round.
  MetricStates recent;
  std::int64_t round = 0;
  bool logged = false;
};

}  // namespace fulgur::detail
