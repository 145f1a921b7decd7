#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/base/choices.h>
#include <fulgur/distributed/group.h>
#include <fulgur/metrics/metric.h>

namespace fulgur {

namespace detail {
class Tracker;
struct LogValueAccess;
}  // namespace detail

struct LogOptions {
  /// With several evaluation loaders, append `/dataloader_idx_N` to the key. Without it, loaders that log the same key
  /// share one value.
  bool add_dataloader_idx = true;
  /// The value's weight in the mean. Unset, it is the length of the batch's first tensor.
  std::optional<std::int64_t> batch_size{};
  /// Send the value to the loggers. Callbacks see it either way.
  bool logger = true;
  /// Report one reduced value for the epoch. The default, except in training batches.
  std::optional<bool> on_epoch{};
  /// Report the value as it is. The default in training batches. With `on_epoch` too, the two keys end in `_step` and
  /// `_epoch`.
  std::optional<bool> on_step{};
  /// Show the value in the progress bar.
  bool prog_bar = false;
  /// Keep the value of rank 0 alone, whatever `sync_dist` says.
  bool rank_zero_only = false;
  /// How the values of an epoch, and of the ranks, become one. `Mean` is weighted by batch size.
  Reduce reduce_fx = Reduce::Mean;
  /// Reduce over the ranks that log this key. Unset, the epoch's value is reduced, and a step's is not. What isn't
  /// reduced is each rank's own, and rank 0's is stored.
  std::optional<bool> sync_dist{};
  /// Reduce over this subgroup rather than all ranks.
  std::optional<Group> sync_dist_group{};
};

/// What can be logged: a number, a tensor with one element, or a `Metric`. A metric with a value for each class is
/// logged as one key a class: `f1_0`, `f1_1` and so on.
class LogValue {
 public:
  LogValue(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  /// A mean over `weight` elements, such as the tokens that are no padding, which count in place of the batch's size.
  /// In training, the step's value is then the mean over all batches that the optimizer steps on.
  LogValue(at::Tensor mean, at::Tensor weight) : tensor_(std::move(mean)), weight_(std::move(weight)) {}

  /// A metric is always reduced over the ranks, and by its own rules.
  LogValue(const Metric& metric) : metric_(&metric) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  LogValue(Number number) : number_(static_cast<double>(number)) {}

 private:
  friend detail::LogValueAccess;
  friend detail::Tracker;

  std::optional<double> number_;
  at::Tensor tensor_;
  at::Tensor weight_;
  const Metric* metric_ = nullptr;
};

/// What `log_dict` takes: `{{"loss", loss}, {"acc", 0.9}}`, or a map from names to tensors or numbers.
class LogValues {
 public:
  using Entry = std::pair<std::string, LogValue>;

  LogValues(std::initializer_list<Entry> entries) : entries_(entries) {}

  template <class Map>
    requires std::is_constructible_v<Entry, typename Map::value_type>
  LogValues(const Map& map) : entries_(map.begin(), map.end()) {}

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace fulgur
