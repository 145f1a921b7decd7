#include "loops/virtual_ranks.h"

#include <fulgur/state/state_dict.h>

#include "base/random.h"

namespace fulgur::detail {

VirtualRanks::VirtualRanks(std::optional<std::int64_t> total, const Group& group, at::Device device)
    : on_(total.has_value()),
      total_(total.value_or(group.size())),
      lanes_{.are_virtual = on_, .count = total_ / group.size()},
      first_(group.rank() * lanes_.count),
      device_(device) {}

void VirtualRanks::start(const torch::nn::Module& module, std::uint64_t key) {
  own_.clear();
  if (!on_) {
    if (first_ != 0) branch_random_state(derive_seed(key, first_));
    return;
  }
  const IsolatedRandomState isolated(device_);
  buffers_ = distinct_buffers(module);
  for (std::int64_t lane = 0; lane < lanes_.count; ++lane) {
    branch_random_state(derive_seed(key, rank_of(lane)));
    Own& own = own_.emplace_back(Own{RandomState(device_), {}});
    for (std::size_t i = 0; lane > 0 && i < buffers_.size(); ++i) own.buffers.push_back(buffers_[i].second.clone());
  }
  ignore_changes();
}

void VirtualRanks::in_turn(std::int64_t lane, const std::function<void()>& code) {
  if (!on_) return code();
  spread_changes();
  swap_with(own_[lane]);
  const auto speaking = speak_for(lane);
  const AtExit back([&] {
    swap_with(own_[lane]);
    ignore_changes();
  });
  code();
}

void VirtualRanks::swap_with(Own& own) {
  std::exchange(own.random, RandomState(device_)).apply();
  for (std::size_t i = 0; i < own.buffers.size(); ++i) {
    const at::Tensor& buffer = buffers_[i].second;
    buffer.set_data(std::exchange(own.buffers[i], buffer.variable_data()));
  }
}

void VirtualRanks::spread_changes() {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor& buffer = buffers_[i].second;
    if (std::exchange(versions_[i], buffer._version()) == buffer._version()) continue;
    for (std::size_t lane = 1; lane < own_.size(); ++lane) own_[lane].buffers[i] = buffer.clone();
  }
}

void VirtualRanks::ignore_changes() {
  versions_.resize(buffers_.size());
  for (std::size_t i = 0; i < buffers_.size(); ++i) versions_[i] = buffers_[i].second._version();
}

RandomState VirtualRanks::random_state(std::int64_t lane) const {
  return on_ ? own_[lane].random : RandomState(device_);
}

NamedTensors VirtualRanks::buffers(const torch::nn::Module& module, std::int64_t lane) const {
  if (lane == 0) return distinct_buffers(module);
  NamedTensors named = buffers_;
  for (std::size_t i = 0; i < named.size(); ++i) named[i].second = own_[lane].buffers[i];
  return named;
}

void VirtualRanks::restore(torch::nn::Module& module, std::int64_t lane, const State& random_state,
                           const State& buffers) {
  in_turn(lane, [&] {
    RandomState random(device_);
    random.load_state_dict(random_state);
    random.apply();
    load_state_dict(module, buffers, {.strict = false});
  });
}

}  // namespace fulgur::detail
