#include "metrics/rank_reduction.h"

#include <algorithm>
#include <tuple>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {
namespace {

auto key_of(const Contribution& part) {
  return std::tuple(part.site, part.name, part.settings.suffixed ? part.loader : std::nullopt, part.settings.group,
                    part.of, part.of == Contribution::Of::OneStep ? part.stamp : 0);
}

/// The contributions to one value so far.
struct Reduction {
  const Contribution* first;
  std::int64_t first_rank;
  std::int64_t stamp;
  Accumulator sum{};
  /// A rank that can compute the value.
  std::optional<std::int64_t> owner{};

  void add(const Contribution& part, std::int64_t rank) {
    require(
        part.settings.reduce == first->settings.reduce && part.settings.is_metric == first->settings.is_metric,
        "log: {:?} has another reduce_fx on rank {} than on rank {}, or is a Metric on only one. Log it alike on all.",
        part.name, rank, first_rank);
    if (part.can_compute && !owner) owner = rank;
    if (part.stamp < stamp) return;  // This rank didn't log it in the latest step.
    if (std::exchange(stamp, part.stamp) < part.stamp) sum = {};
    sum.add({.total = part.total, .weight = part.weight, .states = part.states}, part.settings.reduce);
  }
};

}  // namespace

Contribution Contribution::from(const Series& series, Of of, const Accumulator& accumulator, std::int64_t stamp) {
  return {.of = of,
          .site = series.site,
          .name = series.name,
          .loader = series.loader,
          .settings = series.settings,
          .in_batches = series.in_batches,
          .can_compute = series.updates || !series.settings.is_metric,
          .stamp = stamp,
          .total = accumulator.total ? std::optional(accumulator.total->read()) : std::nullopt,
          .weight = accumulator.weight.read(),
          .states = accumulator.states};
}

std::vector<Reduced> reduce_across_ranks(const Group& group, std::vector<Contribution> own,
                                         const ComputeMetric& compute) {
  const std::vector<std::vector<Contribution>> by_rank = from_all(group, "reducing logged values", std::move(own));
  std::map<decltype(key_of({})), Reduction> reductions;
  for (std::int64_t rank = 0; rank < group.size(); ++rank) {
    for (const Contribution& part : by_rank[rank])
      reductions.try_emplace(key_of(part), Reduction{&part, rank, part.stamp}).first->second.add(part, rank);
  }

  // A rank that has logged nothing of a metric has no object to compute it, so one that has tells the others.
  std::vector<State> values;
  bool has_metrics = false;
  for (const auto& [identity, reduction] : reductions) {
    const Contribution& first = *reduction.first;
    const Series plain{.site = {}, .name = {}, .loader = {}, .settings = first.settings};
    std::optional<Reading> value;
    if (!first.settings.is_metric) value = plain.value_of(reduction.sum);
    if (first.settings.is_metric && reduction.owner == group.rank()) value = compute(first, reduction.sum);
    values.push_back(value ? value->on_host() : State());
    has_metrics = has_metrics || first.settings.is_metric;
  }
  const auto computed = has_metrics ? from_all(group, "computing metrics", values) : std::vector(1, values);

  std::vector<Reduced> results;
  std::size_t index = 0;
  for (const auto& [identity, reduction] : reductions) {
    const auto value = Reading::from_state(computed[has_metrics ? reduction.owner.value_or(0) : 0][index++]);
    const std::vector<std::int64_t>& members = reduction.first->settings.group;
    if (members.empty() || std::ranges::count(members, group.rank()) > 0)
      results.push_back({*reduction.first, reduction.stamp, value});
  }
  return results;
}

}  // namespace fulgur::detail
