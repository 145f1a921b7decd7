#pragma once

#include "parallel/replicated.h"
#include "sharding/sharding.h"

namespace fulgur::detail {

/// Null unless the options ask for it and there are several ranks. Collective.
std::unique_ptr<Sharding> sharding_for(const TrainerOptions& options, const Group& group, std::int64_t ranks_per_node);

/// Each process is a rank with some rows of each parameter, of its gradient and of its optimizer's state.
class Sharded final : public Replicated {
 public:
  Sharded(const TrainerOptions& options, const Group& group, at::Device device, Sharding& sharding)
      : Replicated(options, group, device), sharding_(sharding) {}

  void take_model(const Module& module) override;
  void return_model(const Module& module) override;
  void check_optimization(const Optimization& optimization, bool automatic) const override;
  std::unique_ptr<GradientReducer> attach(const Trainee& trainee, Consensus& consensus) override;
  Group replay(Code code) override;
  void evaluate(const Module& module, Code code) override;
  void evaluate_as(std::int64_t index, std::uint64_t key, Code code) override;

 private:
  void plan(const Module& module);
  /// Runs forward passes, and then helps the ranks that have more.
  void run_forward(Code code);

  Sharding& sharding_;
  /// The parameters that were whole, and their devices.
  std::vector<std::pair<at::Tensor, at::Device>> taken_;
};

}  // namespace fulgur::detail
