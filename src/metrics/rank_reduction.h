#pragma once

// How the trackers of several ranks reduce their values: all keys in one message, matched by name and summed in the
// order of the ranks, so that each rank arrives at the same bits.

#include <functional>

#include "metrics/series.h"

namespace fulgur::detail {

/// One rank's part of one value.
struct Contribution {
  enum class Of { LatestStep, OneStep, Epoch };

  static Contribution from(const Series& series, Of of, const Accumulator& accumulator, std::int64_t stamp);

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
};

struct Reduced {
  /// Says which value this is.
  Contribution first;
  std::int64_t stamp;
  std::optional<Reading> value;
};

/// Gives the value of the `Metric` that this rank has logged under the contribution's name, for the merged states.
using ComputeMetric = std::function<std::optional<Reading>(const Contribution&, const Accumulator&)>;

/// Collective. Returns the values that any rank has contributed to, unless their group leaves this rank out.
std::vector<Reduced> reduce_across_ranks(const Group& group, std::vector<Contribution> own,
                                         const ComputeMetric& compute);

}  // namespace fulgur::detail
