#pragma once

#include <memory>
#include <vector>

#include "base/scope.h"
#include "checkpoint/format.h"
#include "device/hardware.h"
#include "distributed/own_ranks.h"
#include "distributed/replica.h"
#include "parallel/consensus.h"
#include "parallel/gradient_reducer.h"

namespace fulgur::detail {

/// Where the gradients of a `fit` come from.
struct GradientSource {
  torch::nn::Module& module;
  /// The module's, and any others that an optimizer has.
  const NamedTensors& parameters;
  /// The sum of the losses' weights since the gradients were dropped.
  DeviceScalar& loss_weight;
  bool automatic_optimization;
};

/// How the model and its gradients are spread over the ranks, for one call of the Trainer. The loops do the same
/// whichever way that is. By itself it makes each process a rank with the whole model, and one process a group of one.
class Parallelism : NonCopyable {
 public:
  using Module = torch::nn::Module;
  using Code = c10::function_ref<void()>;

  /// Collective. The one that the options and the size of `group` call for.
  static std::unique_ptr<Parallelism> make(Stage stage, const TrainerOptions& options, const Group& group,
                                           const Hardware& hardware);

  Parallelism(const TrainerOptions& options, Group group, at::Device device);
  virtual ~Parallelism() = default;

  const OwnRanks& ranks() const { return ranks_; }

  /// Both are collective. They come before the model goes to its device, and at the end of a call that has succeeded.
  virtual void take_model(const Module& /*module*/) {}
  virtual void return_model(const Module& /*module*/) {}

  /// Runs `code`, which has forward passes and no backward pass. Collective unless each rank has the whole model.
  virtual void run_forward(Code code) { code(); }

  // Training

  /// Collective. Gives all ranks the model of rank 0, and returns what keeps it so.
  virtual std::unique_ptr<GradientReducer> attach(const GradientSource& source, Consensus& consensus);

  /// Collective. Gives each rank a random stream of its own: with one for all, they would drop out the same units.
  virtual void start_ranks(const Module& module);

  /// Runs `code` as each own rank in turn, with its index.
  virtual void for_each_rank(c10::function_ref<void(std::int64_t)> code) { code(0); }

  /// Runs `code`, which goes over the training data of the first own rank. Returns the ranks that should average what
  /// they have found.
  virtual Group extra_pass(Code code) { return run_forward(code), group_; }

  /// Collective. Leaves the same model on all ranks.
  void finish_training(const Module& module) const { share(distinct_buffers(module)); }

  // Evaluation

  /// Collective. Before a call that doesn't train, gives all ranks the weights of rank 0.
  void share_weights(const Module& module) const { share(distinct_parameters(module)); }

  /// Collective. Runs `code` while all ranks have the model that a checkpoint would hold.
  virtual void evaluate(const Module& module, Code code);

  /// Within that, runs `code` as the own rank at `index`. If ranks need random streams for it, they derive from `key`.
  virtual void evaluate_as(std::int64_t /*index*/, std::uint64_t /*key*/, Code code) { run_forward(code); }

  // Checkpoints

  /// Collective. This rank's part in writing what `saver` has been asked for. Nothing if rank 0 writes it alone.
  virtual std::optional<DcpWriter> writer_for(const Saver& /*saver*/, std::int64_t /*saved_at*/) const { return {}; }

  /// By own rank, with the gradients of `parameters`.
  virtual std::vector<ReplicaState> save_replicas(const Module& module, const NamedTensors& parameters);

  /// Null unless there is a random stream that is no rank's.
  virtual State shared_random_state() const { return {}; }

  /// Whether `saved` is of as many ranks as there are now, and of the same kind.
  bool has_ranks_of(const FitState& saved) const;

  /// For such a state.
  virtual void restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved);

  /// Collective. For any other state: warns, and starts the ranks anew from its random state and the mean of its
  /// gradients.
  void restart_ranks(const Module& module, const NamedTensors& parameters, const FitState& saved);

 protected:
  /// Both are collective. Each rank's random stream derives from the key.
  void share_model(const GradientSource& source) const;
  std::uint64_t key_of_streams() const;
  void set_random_state(const State& state) const;
  /// `buffers` as the rank at `index` stores them.
  State saved_buffers(std::int64_t index, const NamedTensors& buffers) const;

  const TrainerOptions& options_;
  Group group_;
  at::Device device_;
  OwnRanks ranks_;

 private:
  void share(const NamedTensors& tensors) const;
};

}  // namespace fulgur::detail
