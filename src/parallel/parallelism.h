#pragma once

#include <memory>
#include <vector>

#include "checkpoint/format.h"
#include "distributed/own_ranks.h"
#include "distributed/replica.h"
#include "parallel/consensus.h"
#include "parallel/gradient_reducer.h"

namespace fulgur::detail {

class Sharding;

/// What a `fit` trains.
struct Trainee {
  torch::nn::Module& module;
  /// The module's, and any others that an optimizer has.
  const NamedTensors& parameters;
  /// The sum of the losses' weights since the gradients were dropped.
  DeviceScalar& loss_weight;
  bool automatic_optimization;
};

/// How the model and its gradients are spread over the ranks, for one call of the Trainer. The loops do the same
/// whichever kind this is.
class Parallelism {
 public:
  using Module = torch::nn::Module;
  using Code = c10::function_ref<void()>;

  /// The one that the options and the size of `group` call for.
  static std::unique_ptr<Parallelism> make(Stage stage, const TrainerOptions& options, const Group& group,
                                           at::Device device, Sharding* sharding);

  Parallelism() = default;
  Parallelism(const Parallelism&) = delete;
  Parallelism& operator=(const Parallelism&) = delete;
  virtual ~Parallelism() = default;

  virtual const OwnRanks& ranks() const = 0;

  /// Both are collective. They come before the model goes to its device, and at the end of a call that has succeeded.
  virtual void take_model(const Module& /*module*/) {}
  virtual void return_model(const Module& /*module*/) {}

  // Training

  /// Both throw if this kind can't train so.
  virtual void check_optimization(const Optimization& optimization, bool automatic) const = 0;
  virtual void check_training_on_stream() const = 0;

  /// Collective. Gives all ranks the model of rank 0, and returns what keeps it so.
  virtual std::unique_ptr<GradientReducer> attach(const Trainee& trainee, Consensus& consensus) = 0;

  /// Collective. Gives each rank a random stream of its own: with one for all, they would drop out the same units.
  virtual void start_ranks(const Module& module) = 0;

  /// Runs `code` as each own rank in turn, with its index.
  virtual void for_each_rank(c10::function_ref<void(std::int64_t)> code) = 0;

  /// Runs `code`, which goes over the training data of the first own rank. Returns the ranks that should average what
  /// they have found.
  virtual Group replay(Code code) = 0;

  /// Collective. Leaves the same model on all ranks.
  virtual void finish_training(const Module& module) = 0;

  // Evaluation

  /// Collective. Before a call that doesn't train, gives all ranks the weights of rank 0.
  virtual void share_weights(const Module& module) = 0;

  /// Collective. Runs `code` while all ranks have the model that a checkpoint would hold.
  virtual void evaluate(const Module& module, Code code) = 0;

  /// Within that, runs `code` as the own rank at `index`. If ranks need random streams for it, they derive from `key`.
  virtual void evaluate_as(std::int64_t index, std::uint64_t key, Code code) = 0;

  // Checkpoints

  /// By own rank, with the gradients of `parameters`.
  virtual std::vector<ReplicaState> save_replicas(const Module& module, const NamedTensors& parameters) = 0;

  /// Null unless there is a random stream that is no rank's.
  virtual State shared_random_state() const = 0;

  /// For a state that `has_ranks_of`.
  virtual void restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved) = 0;

  /// Whether `saved` is of as many ranks as there are now, and of the same kind.
  bool has_ranks_of(const FitState& saved) const;

  /// Collective. For any other state: warns, and starts the ranks anew from its random state and the mean of its
  /// gradients.
  void restart_ranks(const Module& module, const NamedTensors& parameters, const FitState& saved);

 protected:
  virtual void set_random_state(const State& state) const = 0;
};

}  // namespace fulgur::detail
