#include <fulgur/metrics/metric.h>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "capture/recorder.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "metrics/metric_states.h"

namespace fulgur {

Metric::Metric(std::map<std::string, Merge, std::less<>> states)
    : declared_(std::move(states)), updates_(detail::MetricUpdates::make(*this)) {}

Metric::Metric(const Metric& other) : Metric(other.declared_) { updates_->recent = other.updates_->whole(); }

Metric& Metric::operator=(const Metric& other) {
  if (this == &other) return *this;
  declared_ = other.declared_;
  reset();
  updates_->recent = other.updates_->whole();
  return *this;
}

Metric::~Metric() { updates_->metric = nullptr; }

at::Tensor Metric::compute(const Group& group) const {
  detail::refuse_replay("it calls a Metric's compute. Log the Metric itself");
  detail::MetricStates all;
  for (const detail::MetricStates& part : detail::from_all(group, "Metric::compute", updates_->whole())) all.add(part);
  return updates_->value_of(all, {});
}

void Metric::reset() {
  detail::refuse_replay("it resets a Metric. Log the Metric with on_step instead");
  updates_->clear();
}

void Metric::add(std::string_view state, const at::Tensor& contribution) {
  const auto found = declared_.find(state);
  detail::require(found != declared_.end(), "Metric: there is no state {:?}. Declare it in the constructor.", state);
  detail::require(contribution.defined(), "Metric: the contribution to {:?} is undefined. Pass a value.", state);
  const auto& [name, merge] = *found;
  at::ScalarType type = contribution.scalar_type();
  detail::require(
      merge != Merge::Moments ||
          (contribution.is_floating_point() && contribution.dim() > 0 && contribution.size(0) == 3),
      "Metric: the state {:?} takes moments. Stack a count, a mean and a sum of squares, in floating point.", state);
  if ((merge == Merge::Sum || merge == Merge::Moments) && !contribution.is_complex()) {
    type = contribution.is_floating_point() ? detail::widest_type(contribution.device()) : at::kLong;
  }
  const auto merge_in = [updates = updates_, name = found->first, merge = found->second,
                         type](std::span<const at::Tensor> tensors) {
    const at::Tensor copy = tensors.front().detach().to(type, false, /*copy=*/true);
    updates->add(name, merge, merge == Merge::Concatenate ? at::atleast_1d(copy) : copy);
  };
  detail::Recorder* const recorder = detail::Recorder::active();
  if (!recorder) return merge_in({&contribution, 1});
  recorder->run_effect(detail::text("{:?} of {}", name, updates_->recorded_name(*recorder)), {&contribution, 1},
                       merge_in);
}

}  // namespace fulgur
