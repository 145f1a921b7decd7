#include "parallel/single_process.h"

#include <fulgur/state/state_dict.h>

#include "checkpoint/parameters.h"
#include "device/random_state.h"

namespace fulgur::detail {

std::unique_ptr<GradientReducer> SingleProcess::attach(const Trainee& /*trainee*/, Consensus& /*consensus*/) {
  return std::make_unique<GradientReducer>();
}

Group SingleProcess::replay(Code code) {
  code();
  return {};
}

std::vector<ReplicaState> SingleProcess::save_replicas(const Module& module, const NamedTensors& parameters) {
  return {{.random_state = RandomState(device_).state_dict(),
           .buffers = saved_buffers(0, distinct_buffers(module)),
           .gradients = gradients_of(parameters)}};
}

void SingleProcess::restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved) {
  const ReplicaState& own = saved.ranks[ranks_.first].replica;
  set_random_state(own.random_state);
  load_state_dict(module, own.buffers, {.strict = false});
  restore_gradients(parameters, own.gradients);
}

void SingleProcess::set_random_state(const State& state) const {
  RandomState random(device_);
  random.load_state_dict(state);
  random.apply();
}

State SingleProcess::saved_buffers(std::int64_t index, const NamedTensors& buffers) const {
  return ranks_.rank_at(index) == 0 ? State::Dict() : State::Dict(buffers.begin(), buffers.end());
}

}  // namespace fulgur::detail
