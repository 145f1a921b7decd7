#pragma once

// Handing a checkpoint's state out again. The errors speak of "it": call these within `Checkpoint::restoring`.

#include <fulgur/optim/optimization.h>
#include <fulgur/state/state_dict.h>

#include "checkpoint/checkpoint.h"
#include "device/random_state.h"

namespace fulgur::detail {

/// Seeds the generators as the checkpoint's run did, if that had another `seed`. Returns the seed to go on with.
std::uint64_t restore_seed(const Checkpoint& checkpoint, std::uint64_t seed);

/// Takes the weights out of `checkpoint`, so that their memory is free for the optimizers' state.
void restore_weights(Checkpoint& checkpoint, torch::nn::Module& module, const LoadOptions& options);

void restore_data_module(const Checkpoint& checkpoint, Stateful& data);
void restore_callbacks(const Checkpoint& checkpoint, const std::vector<std::shared_ptr<Callback>>& callbacks);

/// After `check_optimization_fits`. Warns of `hparams` that have changed, since the saved options win.
void restore_optimization(const Checkpoint& checkpoint, const Optimization& optimization, const Value& hparams);

/// This cuts the logs back to the checkpoint, which can't be undone, and so comes last.
void restore_loggers(const FitState& fit, const std::vector<std::shared_ptr<Logger>>& loggers);

/// A resume has to set the seed and the weights before `configure_optimizers`, and only then can it tell whether the
/// optimizers fit. Unless it gets to `commit`, the end of this puts both back.
class Rollback {
 public:
  explicit Rollback(at::Device device) : random_state_(std::in_place, device) {}
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;
  ~Rollback();

  /// Copies the module's tensors into the CPU's memory.
  void keep(const torch::nn::Module& module);

  void commit();

 private:
  struct Kept {
    std::string name;
    at::Tensor tensor;
    at::Tensor values;
  };

  std::optional<RandomState> random_state_;
  std::vector<Kept> tensors_;
};

}  // namespace fulgur::detail
