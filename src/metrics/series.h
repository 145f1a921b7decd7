#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device_scalar.h"
#include "metrics/latest_values.h"
#include "metrics/metric_states.h"

namespace fulgur::detail {

/// Which of several evaluation loaders; nothing if there is only one, or no batch is running.
using LoaderIndex = std::optional<std::int64_t>;

/// What may not change between calls with the same key. Checkpoints have the fields under these names.
struct LogSettings {
  bool is_metric = false;
  bool logger = true;
  bool on_epoch = false;
  bool on_step = false;
  bool prog_bar = false;
  Reduce reduce = Reduce::Mean;
  bool suffixed = true;
  /// Whether the epoch's value is reduced over the ranks.
  bool synced = false;
  /// The ranks to reduce over; empty for all.
  std::vector<std::int64_t> group{};
  /// Whether each step's value is reduced too.
  bool synced_steps = false;

  bool operator==(const LogSettings&) const = default;
};

/// What a series comes to: one number, or for some metrics one for each class.
struct Reading {
  DeviceScalar number{};
  std::vector<DeviceScalar> by_class{};

  /// Waits for the device.
  State on_host() const;
  State state() const;
  static std::optional<Reading> from_state(const State& state);
};

/// Some logged values on their way to becoming one: numbers in `total`, or a metric's updates in `states`.
struct Accumulator {
  std::optional<DeviceScalar> total{};
  DeviceScalar weight = 0;
  MetricStates states{};

  bool empty() const { return !total && states.empty(); }
  void add(const DeviceScalar& value, const DeviceScalar& value_weight, Reduce reduce);
  void add(const Accumulator& other, Reduce reduce);

  State state_dict() const;
  static Accumulator from_state(const State& state);
};

/// One rank's values: that of the batch numbered `stamp`, and those of the epoch. Only a series that is reduced over
/// ranks needs `step`.
struct RankValues {
  Accumulator step{};
  std::int64_t stamp = 0;
  Accumulator epoch{};
  /// The weighted values of the accumulated batches that have the loggers' step `group_number`.
  Accumulator group{};
  std::int64_t group_number = -1;
};

/// The values logged under one name, in one hook, for one loader.
struct Series {
  std::string site;
  std::string name;
  LoaderIndex loader;
  LogSettings settings;
  bool in_batches = false;
  /// Whether it has come from a checkpoint, and has not been logged since.
  bool is_restored = false;

  /// By index among the process's own ranks.
  std::vector<RankValues> by_rank{};
  /// A metric's updates, and the latest round of them that a rank has.
  std::shared_ptr<MetricUpdates> updates{};
  std::int64_t round = -1;

  /// The results. For a series that is reduced over ranks, they are those of the latest exchange.
  std::optional<Reading> step_value{};
  std::optional<Reading> epoch_value{};
  /// Where the step value stands among the `LatestValues`.
  std::vector<DeviceScalar*> step_slots{};

  std::string key(std::string_view fork = {}, std::optional<std::size_t> of_class = {}) const;

  /// Calls `use` with each number of `reading`, and its class if it has one.
  template <class Use>
  static void for_each_number(const Reading& reading, const Use& use) {
    if (reading.by_class.empty()) use(reading.number, std::nullopt);
    for (std::size_t i = 0; i < reading.by_class.size(); ++i) use(reading.by_class[i], i);
  }
  void add_to(DeviceScalars& row, std::string_view fork, const Reading& reading) const;

  /// If `accumulator` is empty, that is NaN for a metric, and otherwise nothing.
  std::optional<Reading> value_of(const Accumulator& accumulator) const;

  /// Takes over the metric's latest updates, unless it has them.
  void absorb(std::int64_t index);

  /// The saved form has one rank.
  State state_dict(std::int64_t index) const;
  static Series from_state(const State& state);
};

/// Throws, naming `key`, unless `tensor` is one real number.
DeviceScalar logged_number(const at::Tensor& tensor, std::string_view key);

inline constexpr std::string_view loader_suffix = "/dataloader_idx_";

}  // namespace fulgur::detail
