#pragma once

#include "base/scope.h"
#include "libtorch/interceptor.h"
#include "libtorch/tensors.h"
#include "sharding/units.h"

namespace fulgur::detail {

/// While one lives, this thread can use sharded tensors in any op, as if they were whole.
///
/// In a model's step, an op gets its arguments gathered. Elsewhere, as in an optimizer, an op that works element by
/// element runs on this rank's rows, and only the others gather. Gathering is collective.
class Sharding final : private Interceptor, private ShardedStorage::Gatherer, private NonCopyable {
 public:
  /// Collective. The rows are spread over each `ranks_per_copy` of the ranks of `all`.
  Sharding(const Group& all, std::int64_t ranks_per_copy);
  ~Sharding();

  const Mesh& mesh() const { return mesh_; }
  Split split() const override { return mesh_.split(); }

  /// Large parameters are sharded soon after they are made, until this thread begins another `Sharding`, as a call of
  /// the Trainer does. Later tensors that need gradients are more likely a rank's own data.
  void shard_new_parameters();
  /// Shards those of `parameters` that aren't yet and have rows, and returns them.
  NamedTensors shard(const NamedTensors& parameters) const;

  /// From now on, these are gathered a unit at a time.
  void use_units(std::vector<PlannedUnit> plan, bool keeps_all) { units_.emplace(mesh_, std::move(plan), keeps_all); }
  /// Null before that.
  Units* units() { return units_ ? &*units_ : nullptr; }
  /// For a forward or backward pass of the model.
  ScopedValue<Units::Direction> in_step(Units::Direction direction) { return {direction_, direction}; }

  /// For working on rows and gathered tensors as the plain tensors that they are.
  struct Plain {
    Pause unintercepted;
    at::NoGradGuard no_grad;
    WithoutAutocast without_autocast;
  };

 private:
  void intercept(const OpCall& call) override;
  at::Tensor gather(ShardedStorage& shard) override;
  void run_plain(const OpCall& call);
  bool run_without_gathering(const OpCall& call);
  static void run_gathered(const OpCall& call);
  void take_norms(const OpCall& call) const;
  void shard_made_parameters();
  void end_new_parameters();

  Mesh mesh_;
  std::optional<Units> units_;
  Units::Direction direction_ = Units::Direction::None;
  /// The large tensors that ops have made, which may yet become parameters.
  std::vector<WeakTensor> made_;
  ScopedValue<Gatherer*> as_gatherer_{Gatherer::current, this};
  Scope intercepting_{*this};
};

}  // namespace fulgur::detail
