#pragma once

// Handing a checkpoint's state out again. The errors speak of "it": call these within `Checkpoint::restoring`.

#include <fulgur/core/data_module.h>
#include <fulgur/core/restore_options.h>
#include <fulgur/optim/optimization.h>
#include <fulgur/state/state_dict.h>

#include "base/scope.h"
#include "checkpoint/checkpoint.h"
#include "device/random_state.h"
#include "distributed/replica.h"

namespace fulgur::detail {

/// Seeds the generators as the checkpoint's run did, if that had another `seed`. Returns the seed to go on with.
std::uint64_t restore_seed(const Checkpoint& checkpoint, std::uint64_t seed);

/// Takes the weights out of `checkpoint`, so that their memory is free for the optimizers' state.
void restore_weights(Checkpoint& checkpoint, torch::nn::Module& module, const LoadOptions& options);

/// Hands over only what says what the weights mean, unless the run goes on `with_position`.
void restore_data_module(const Checkpoint& checkpoint, DataModuleBase& data, bool with_position);
void restore_callbacks(const Checkpoint& checkpoint, const std::vector<std::shared_ptr<Callback>>& callbacks);

/// Whether the checkpoint's run had added groups that the optimizers don't have yet.
bool lacks_groups(const Checkpoint& checkpoint, const FitState& fit, const Optimization& optimization);
/// Adds them, which takes that their parameters are the module's.
void add_missing_groups(const Checkpoint& checkpoint, const FitState& fit, const torch::nn::Module& module,
                        const Optimization& optimization);

/// After `check_optimization_fits`. `configured` is what `configured_options` gave.
void restore_optimization(const Checkpoint& checkpoint, const Optimization& optimization, const RestoreOptions& restore,
                          const Value& configured, const ScheduleRecord& schedules);
/// The trained tensors that are not the module's. If they don't fit, that is an error, or unless `strict` a warning.
void restore_unregistered(const Checkpoint& checkpoint, const NamedTensors& tensors, bool strict);
/// A logger of the user's may cut its log back to the checkpoint, which can't be undone. So this comes last.
void restore_loggers(const FitState& fit, const std::vector<std::shared_ptr<Logger>>& loggers, bool is_branch);

/// A resume has to set the seed and the weights before `configure_optimizers`, and only then can it tell whether the
/// optimizers fit. Unless it gets to `commit`, the end of this puts both back.
class Rollback : NonCopyable {
 public:
  explicit Rollback(at::Device device) : random_state_(std::in_place, device) {}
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
