#pragma once

#include <functional>
#include <memory>
#include <string>

#include <fulgur/metrics/metric.h>

#include "supervised/losses.h"

namespace fulgur::detail {

struct NamedMetric {
  std::shared_ptr<Metric> metric;
  std::function<void(const Compared&)> update;
};

/// What the output has to be for the metric `name`, if the loss takes it for `kind`. Throws if there is no such metric,
/// or the two don't go together.
OutputKind kind_for_metric(const std::string& name, std::optional<OutputKind> kind);

/// For outputs of that kind, which are shaped like that of `first`.
NamedMetric make_metric(const std::string& name, OutputKind kind, const Compared& first, std::int64_t ignore_index);

}  // namespace fulgur::detail
