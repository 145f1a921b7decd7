#include "parallel/virtual_ranks.h"

#include <fulgur/state/state_dict.h>

#include "base/random.h"
#include "base/scope.h"
#include "checkpoint/parameters.h"

namespace fulgur::detail {

VirtualRanks::VirtualRanks(const TrainerOptions& options, const Group& group, at::Device device)
    : Parallelism(options, group, device) {
  const std::int64_t count = *options.virtual_ranks / group.size();
  ranks_ = {.first = group.rank() * count, .count = count, .total = *options.virtual_ranks, .current = std::nullopt};
}

void VirtualRanks::start_ranks(const Module& module) {
  const std::uint64_t key = key_of_streams();
  const IsolatedRandomState isolated(device_);
  lanes_.clear();
  buffers_ = distinct_buffers(module);
  for (std::int64_t index = 0; index < ranks_.count; ++index) {
    branch_random_state(derive_seed(key, ranks_.rank_at(index)));
    Lane& lane = lanes_.emplace_back(Lane{RandomState(device_), {}});
    for (std::size_t i = 0; index > 0 && i < buffers_.size(); ++i) lane.buffers.push_back(buffers_[i].second.clone());
  }
  ignore_changes();
}

void VirtualRanks::for_each_rank(c10::function_ref<void(std::int64_t)> code) {
  spread_changes();
  for (std::int64_t index = 0; index < ranks_.count; ++index) {
    swap_with(lanes_[index]);
    const ScopedValue current(ranks_.current, index);
    const AtExit back([&] {
      swap_with(lanes_[index]);
      ignore_changes();
    });
    code(index);
  }
}

// What rank 0 finds stands for all, whatever the number of processes.
Group VirtualRanks::extra_pass(Code code) {
  const ScopedValue current(ranks_.current, 0);
  code();
  return {};
}

void VirtualRanks::evaluate(const Module& module, Code code) {
  spread_changes();
  Parallelism::evaluate(module, code);
}

void VirtualRanks::evaluate_as(std::int64_t index, std::uint64_t key, Code code) {
  const ScopedValue current(ranks_.current, index);
  const IsolatedRandomState isolated(device_);
  branch_random_state(derive_seed(key, ranks_.rank_at(index)));
  code();
}

// All ranks have the same gradients, so only rank 0 stores them.
std::vector<ReplicaState> VirtualRanks::save_replicas(const Module& module, const NamedTensors& parameters) {
  spread_changes();
  std::vector<ReplicaState> replicas;
  replicas.reserve(lanes_.size());
  for (std::int64_t index = 0; index < ranks_.count; ++index) {
    replicas.push_back({.random_state = lanes_[index].random.state_dict(),
                        .buffers = saved_buffers(index, buffers_of(module, index)),
                        .gradients = ranks_.rank_at(index) == 0 ? gradients_of(parameters) : State::Dict()});
  }
  return replicas;
}

void VirtualRanks::restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved) {
  set_random_state(saved.shared_random_state);
  restore_gradients(parameters, saved.ranks.front().replica.gradients);
  for_each_rank([&](std::int64_t index) {
    const ReplicaState& own = saved.ranks[ranks_.rank_at(index)].replica;
    set_random_state(own.random_state);
    load_state_dict(module, own.buffers, {.strict = false});
  });
}

void VirtualRanks::swap_with(Lane& lane) {
  std::exchange(lane.random, RandomState(device_)).apply();
  for (std::size_t i = 0; i < lane.buffers.size(); ++i) {
    const at::Tensor& buffer = buffers_[i].second;
    buffer.set_data(std::exchange(lane.buffers[i], buffer.variable_data()));
  }
}

NamedTensors VirtualRanks::buffers_of(const Module& module, std::int64_t index) const {
  if (index == 0) return distinct_buffers(module);
  NamedTensors named = buffers_;
  for (std::size_t i = 0; i < named.size(); ++i) named[i].second = lanes_[index].buffers[i];
  return named;
}

void VirtualRanks::spread_changes() {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor& buffer = buffers_[i].second;
    if (std::exchange(versions_[i], buffer._version()) == buffer._version()) continue;
    for (std::size_t index = 1; index < lanes_.size(); ++index) lanes_[index].buffers[i] = buffer.clone();
  }
}

void VirtualRanks::ignore_changes() {
  versions_.resize(buffers_.size());
  for (std::size_t i = 0; i < buffers_.size(); ++i) versions_[i] = buffers_[i].second._version();
}

}  // namespace fulgur::detail
