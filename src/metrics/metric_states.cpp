#include "metrics/metric_states.h"

#include <limits>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "capture/recorder.h"
#include "device/streams.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constinit thread_local std::int64_t made_on_this_thread = 0;
thread_local MetricUpdates::Seen alive_on_this_thread;

/// A new tensor. Parts out of a checkpoint are on the CPU.
at::Tensor joined(const MetricStates::Entry& entry) {
  if (entry.merge != Merge::Concatenate) return entry.parts.front().clone();
  std::vector<at::Tensor> parts = entry.parts;
  for (at::Tensor& part : parts) part = upload(part, parts.back().device());
  return at::cat(parts);
}

}  // namespace

// Chan's formula, which unlike sums of squares loses no digits to a common offset.
at::Tensor merged_moments(const at::Tensor& one, const at::Tensor& other) {
  const at::Tensor count = one[0] + other[0];
  const at::Tensor distance = other[1] - one[1];
  const at::Tensor share = other[0] / count;
  return at::stack({count, one[1] + distance * share, one[2] + other[2] + distance.square() * one[0] * share});
}

void MetricStates::add(const std::string& name, Merge merge, const at::Tensor& part) {
  std::vector<at::Tensor>& parts = entries.try_emplace(name, Entry{merge, {}}).first->second.parts;
  if (parts.empty() || merge == Merge::Concatenate) return parts.push_back(part);
  require(parts[0].sizes() == part.sizes(),
          "Metric: the state {:?} has the shape {}, and an update brings {}. Give all updates the same number of "
          "classes or outputs.",
          name, parts[0].sizes(), part.sizes());
  const at::Tensor kept = upload(parts[0], part.device());
  if (merge == Merge::Sum) {
    parts[0] = kept + part;
  } else if (merge == Merge::Moments) {
    parts[0] = merged_moments(kept, part);
  } else {
    parts[0] = merge == Merge::Min ? at::minimum(kept, part) : at::maximum(kept, part);
  }
}

void MetricStates::add(const MetricStates& other) {
  for (const auto& [name, entry] : other.entries) {
    for (const at::Tensor& part : entry.parts) add(name, entry.merge, part);
  }
}

State MetricStates::state_dict() const {
  State::Dict state;
  for (const auto& [name, entry] : entries) {
    state.emplace_back(name, State::Dict{{"merge", State::of(entry.merge)}, {"value", joined(entry)}});
  }
  return state;
}

MetricStates MetricStates::from_state(const State& state) {
  MetricStates states;
  for (const auto& [name, entry] : state.entries()) {
    states.add(key_text(name), entry.at("merge").as<Merge>(), entry.at("value").as<at::Tensor>());
  }
  return states;
}

constinit thread_local MetricUpdates::Seen* MetricUpdates::watcher = nullptr;

std::int64_t metrics_made() { return made_on_this_thread; }

std::shared_ptr<MetricUpdates> MetricUpdates::make(const Metric& owner) {
  auto updates = std::make_shared<MetricUpdates>();
  updates->metric = &owner;
  updates->number = made_on_this_thread++;
  std::erase_if(alive_on_this_thread, [](const auto& entry) { return entry.second.expired(); });
  alive_on_this_thread[updates->number] = updates;
  return updates;
}

std::shared_ptr<MetricUpdates> MetricUpdates::numbered(std::int64_t number) {
  return alive_on_this_thread[number].lock();
}

std::string MetricUpdates::kind() const { return metric ? short_type_name(typeid(*metric)) : ""; }

void MetricUpdates::add(const std::string& name, Merge merge, const at::Tensor& part) {
  if (watcher) watcher->try_emplace(number, weak_from_this());
  if (std::exchange(logged, false)) {
    earlier.add(std::exchange(recent, {}));
    ++round;
  }
  recent.add(name, merge, part);
}

MetricStates MetricUpdates::whole() const {
  MetricStates all = earlier;
  all.add(recent);
  return all;
}

std::string MetricUpdates::recorded_name(Recorder& recorder) const {
  std::string name = text("the Metric at {}", fmt::ptr(this));
  recorder.guard(name, [self = shared_from_this()] { return self->metric ? 1 : 0; });
  return name;
}

void MetricUpdates::clear() {
  earlier = recent = {};
  logged = false;
  ++round;
}

at::Tensor MetricUpdates::value_of(const MetricStates& states, std::string_view key) const {
  require(metric != nullptr, "log: the Metric of {:?} was destroyed before its epoch ended. Keep it as a member.", key);
  if (states.empty()) return at::scalar_tensor(std::numeric_limits<double>::quiet_NaN(), at::kDouble);
  Metric::States tensors;
  for (const auto& [name, entry] : states.entries) tensors[name] = joined(entry);
  return metric->value_of(tensors);
}

}  // namespace fulgur::detail
