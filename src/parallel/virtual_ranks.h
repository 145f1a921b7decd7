#pragma once

#include <vector>

#include "device/random_state.h"
#include "parallel/parallelism.h"

namespace fulgur::detail {

/// Each process does the work of several ranks, one after the other. A lane is what one of them has to itself: a random
/// stream and the module's buffers.
///
/// Between turns the module has the first lane's buffers, and random numbers come from a stream that belongs to no
/// rank. So a hook, which runs once a process, does the same whatever the number of processes.
class VirtualRanks final : public Parallelism {
 public:
  VirtualRanks(const TrainerOptions& options, const Group& group, at::Device device);

  std::unique_ptr<GradientReducer> attach(const GradientSource& source, Consensus& consensus) override;
  void start_ranks(const Module& module) override;
  void for_each_rank(c10::function_ref<void(std::int64_t)> code) override;
  Group extra_pass(Code code) override;

  void evaluate(const Module& module, Code code) override;
  void evaluate_as(std::int64_t index, std::uint64_t key, Code code) override;

  std::vector<ReplicaState> save_replicas(const Module& module, const NamedTensors& parameters) override;
  State shared_random_state() const override { return RandomState(device_).state_dict(); }
  void restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved) override;

 private:
  struct Lane {
    RandomState random;
    /// Empty for the first lane.
    std::vector<at::Tensor> buffers;
  };

  void swap_with(Lane& lane);
  NamedTensors buffers_of(const Module& module, std::int64_t index) const;

  /// What a hook has written into a buffer holds for all lanes.
  void spread_changes();
  void ignore_changes();

  std::vector<Lane> lanes_;
  NamedTensors buffers_;
  std::vector<std::int64_t> versions_;
};

}  // namespace fulgur::detail
