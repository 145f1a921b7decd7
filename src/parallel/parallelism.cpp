#include "parallel/parallelism.h"

#include <ATen/ATen.h>

#include "base/messages.h"
#include "checkpoint/parameters.h"
#include "parallel/sharded.h"
#include "parallel/virtual_ranks.h"
#include "state/tree.h"

namespace fulgur::detail {

std::unique_ptr<Parallelism> Parallelism::make(Stage stage, const TrainerOptions& options, const Group& group,
                                               at::Device device, Sharding* sharding) {
  if (sharding) return std::make_unique<Sharded>(options, group, device, *sharding);
  // Predictions don't depend on who makes them.
  if (options.virtual_ranks && stage != Stage::Predict) return std::make_unique<VirtualRanks>(options, group, device);
  if (group.size() > 1) return std::make_unique<Replicated>(options, group, device);
  return std::make_unique<SingleProcess>(device);
}

bool Parallelism::has_ranks_of(const FitState& saved) const {
  return std::ssize(saved.ranks) == ranks().total &&
         saved.shared_random_state.is_null() == shared_random_state().is_null();
}

void Parallelism::restart_ranks(const Module& module, const NamedTensors& parameters, const FitState& saved) {
  const bool were_virtual = !saved.shared_random_state.is_null();
  warn(
      "the checkpoint is of {} {}ranks, and this run has {}{}. Weights and optimizers are restored, but the run is no "
      "longer exact.",
      saved.ranks.size(), were_virtual ? "virtual " : "", ranks().total,
      shared_random_state().is_null() ? "" : " virtual ones");
  set_random_state(were_virtual ? saved.shared_random_state : saved.ranks.front().replica.random_state);
  start_ranks(module);
  // Of virtual ranks, the first has the mean already.
  const auto count = were_virtual ? 1 : std::ssize(saved.ranks);
  std::map<std::string, at::Tensor> means;
  for (const RankState& rank : saved.ranks) {
    for (const auto& [key, gradient] : rank.replica.gradients.entries()) {
      at::Tensor& mean = means[key_text(key)];
      const at::Tensor share = gradient.as<at::Tensor>().to_dense() / count;
      mean = mean.defined() ? mean + share : share;
    }
  }
  restore_gradients(parameters, State::Dict(means.begin(), means.end()));
}

}  // namespace fulgur::detail
