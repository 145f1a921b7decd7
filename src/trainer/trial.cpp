#include "trainer/trial.h"

#include <span>
#include <unordered_set>

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "base/scope.h"
#include "core/features.h"
#include "device/random_state.h"
#include "libtorch/tensors.h"
#include "state/layer_modes.h"
#include "state/tree.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {
namespace {

/// What there is to say about the options was said when the user's Trainer was made.
Trainer silent_trainer(const TrainerOptions& options) {
  const AtExit restore([printed = prints_messages.exchange(false)] { prints_messages = printed; });
  return Trainer(options);
}

/// Notes what a run is about to change.
class ModuleBackup final : public Callback {
 public:
  explicit ModuleBackup(torch::nn::Module& module) : module_(module) {
    note_module();
    from_before_ = tensors_.size();
  }

  void setup(Context&, const Event&) override { trial_type_ = c10::get_default_dtype_as_scalartype(); }

  void on_optimizers_configured(Context& context, const Event&) override {
    note_module();              // Its setup may have added layers.
    context.stop_schedulers();  // One may wait for a validation, or refuse so many steps.
    const Optimization& optimization = context.optimization();
    for (const auto& optimizer : optimization.optimizers())
      others_.emplace_back(optimizer, snapshot(optimizer->state_dict()));
    for (const Schedule& schedule : optimization.schedules())
      others_.emplace_back(schedule.scheduler, schedule.scheduler->state_dict());
  }

  void restore() {
    const at::NoGradGuard no_grad;
    note_module();  // A trial that only evaluates configures no optimizers.
    for (Kept& kept : std::span(tensors_).subspan(from_before_)) kept.memory = like_the_rest(kept.tensor);
    for (const Kept& kept : tensors_) {
      kept.tensor.mutable_grad().reset();
      kept.tensor.set_data(kept.memory.copy_(kept.values));
      kept.tensor.mutable_grad() = kept.gradient;
      if (kept.tensor.is_leaf()) kept.tensor.set_requires_grad(kept.requires_grad);
    }
    set_modes(modes_);
    for (const auto& [weak, state] : others_) {
      if (const std::shared_ptr<Stateful> survivor = weak.lock()) survivor->load_state_dict(state);
    }
  }

 private:
  struct Kept {
    at::Tensor tensor;
    /// The run may give the tensor other memory, of another type or layout.
    at::Tensor memory;
    at::Tensor values;
    /// The run drops it, and so doesn't change it.
    at::Tensor gradient;
    bool requires_grad;
  };

  /// Memory for a tensor that the trial's `setup` made, and so was first seen on the trial's device and in its type.
  at::Tensor like_the_rest(const at::Tensor& tensor) const {
    const bool was_converted = tensor.scalar_type() == trial_type_;
    return at::empty_like(tensor, was_converted ? c10::get_default_dtype() : tensor.dtype());
  }

  void note_module() {
    for (const auto& tensors : {module_.parameters(), module_.buffers()}) {
      for (const at::Tensor& tensor : tensors) {
        if (!tensor.defined() || !seen_.insert(identity_of(tensor)).second) continue;
        tensors_.push_back(
            {tensor, tensor.variable_data(), snapshot(tensor).as<at::Tensor>(), tensor.grad(), tensor.requires_grad()});
      }
    }
    for (const auto& mode : modes_of(module_)) {
      if (seen_.insert(mode.first.get()).second) modes_.push_back(mode);
    }
  }

  torch::nn::Module& module_;
  std::unordered_set<const void*> seen_;
  std::vector<Kept> tensors_;
  /// How many of them the module had before the trial.
  std::size_t from_before_;
  std::optional<at::ScalarType> trial_type_;
  LayerModes modes_;
  std::vector<std::pair<std::weak_ptr<Stateful>, State>> others_;
};

}  // namespace

TrainerOptions trial_options(const Trainer& trainer, std::int64_t steps) {
  TrainerOptions options = trainer.options();
  if (const auto& mpi = TrainerImpl::of(trainer).mpi) options.communicator = mpi->communicator();
  Features(options).check(Feature::Tuner);
  options.audit = options.handle_signals = options.logger = false;
  options.enable_checkpointing = options.enable_model_summary = options.enable_progress_bar = false;
  options.audit_step = options.min_epochs = options.min_steps = std::nullopt;
  options.log_gpu_memory.reset();
  options.max_time.reset();
  options.profiler.reset();
  options.limit_val_batches = options.overfit_batches = 0;
  // The limit on epochs ends the run of a manual module that never steps.
  options.max_epochs = options.max_steps = steps;
  return options;
}

void run_trial(torch::nn::Module& module, const TrainerOptions& options, const std::function<void(Trainer&)>& code) {
  const auto backup = std::make_shared<ModuleBackup>(module);
  try {
    Trainer scratch = silent_trainer(options);
    const IsolatedRandomState isolated(TrainerImpl::of(scratch).state.hardware.device());
    scratch.add(backup);
    code(scratch);
  } catch (...) {
    backup->restore();
    throw;
  }
  backup->restore();
}

}  // namespace fulgur::detail
