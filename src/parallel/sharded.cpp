#include "parallel/sharded.h"

#include <fulgur/optim/adapter.h>

#include "base/messages.h"
#include "distributed/access.h"
#include "optim/access.h"
#include "parallel/sharded_gradients.h"

namespace fulgur::detail {

std::unique_ptr<Sharding> sharding_for(const TrainerOptions& options, const Group& group, std::int64_t ranks_per_node) {
  if (options.strategy != Strategy::Fsdp || group.size() == 1) return nullptr;
  if (options.sharding_strategy != ShardingStrategy::HybridShard)
    return std::make_unique<Sharding>(group, group.size());
  const std::vector<std::int64_t> counts = from_all(group, "sharding within nodes", ranks_per_node);
  require(std::ranges::count(counts, ranks_per_node) == group.size(),
          "Trainer: HybridShard needs the same number of ranks on each node. Give each the same devices.");
  return std::make_unique<Sharding>(group, ranks_per_node);
}

void Sharded::take_model(const Module& module) {
  share_weights(module);
  for (const auto& [name, parameter] : sharding_.shard(distinct_parameters(module)))
    taken_.emplace_back(parameter, parameter.device());
}

void Sharded::return_model(const Module& module) {
  const Sharding::Plain plain;
  plan(module);
  for (const auto& [parameter, device] : std::exchange(taken_, {})) {
    parameter.mutable_grad().reset();
    parameter.set_data(fetched(parameter).to(device));
  }
  sharding_.units()->release_all();
}

void Sharded::check_optimization(const Optimization& optimization, bool automatic) const {
  require(automatic,
          "Trainer: a sharded model can't be optimized manually. Optimize automatically, or use the strategy \"ddp\".");
  refuse_line_search(optimization, "sharding");
  for (const auto& optimizer : optimization.optimizers()) {
    require(dynamic_cast<const optim::Adapter*>(optimizer.get()) == nullptr,
            "Trainer: an Adapter can't save the state of a sharded model. Use one of Fulgur's optimizers, or derive "
            "from BasicOptimizer.");
  }
}

// Only now are the parameters on their device.
void Sharded::plan(const Module& module) {
  if (sharding_.units()) return;
  sharding_.use_units(plan_units(module, options_.sharding_units),
                      /*keeps_all=*/options_.sharding_strategy == ShardingStrategy::ShardGradOp);
}

std::unique_ptr<GradientReducer> Sharded::attach(const Trainee& trainee, Consensus& consensus) {
  share_model(trainee);
  plan(trainee.module);
  NamedTensors whole = trainee.parameters;
  std::erase_if(whole, [](const auto& named) { return Deferred::of(named.second); });
  const Trainee rest{trainee.module, whole, trainee.loss_weight, trainee.automatic_optimization};
  return std::make_unique<ShardedGradients>(sharding_,
                                            std::make_unique<GradientExchange>(group_, rest, options_, consensus));
}

void Sharded::run_forward(Code code) {
  {
    const auto in_step = sharding_.in_step(Units::Direction::Forward);
    code();
  }
  const Sharding::Plain plain;
  sharding_.units()->serve();
}

Group Sharded::replay(Code code) {
  run_forward(code);
  return group_;
}

void Sharded::evaluate(const Module& module, Code code) {
  plan(module);
  Replicated::evaluate(module, code);
}

void Sharded::evaluate_as(std::int64_t /*index*/, std::uint64_t /*key*/, Code code) { run_forward(code); }

}  // namespace fulgur::detail
