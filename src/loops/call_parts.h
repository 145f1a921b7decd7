#pragma once

#include "loops/batch.h"
#include "loops/planner.h"
#include "parallel/parallelism.h"

namespace fulgur::detail {

/// Builds the parts of one call of the Trainer, and gives each the others that it uses. Only the loops, which put the
/// parts' work in order, and the `Context`, which answers from them, see them all.
class CallParts {
 public:
  /// Collective. The module and the data module have the context for as long as this lives.
  CallParts(Stage stage, TrainerState& trainer_state, ModuleBase& module, DataModuleBase& data_module,
            Group ranks = {});

  Stage stage() const { return stage_; }
  bool is_within_fit() const { return is_within_fit_; }
  torch::nn::Module& module() const { return ModuleAccess::network(model); }

  /// As they are stored: a text that came from a variable is a reference to that.
  Value hparams() const { return trainer.variables.hidden_in(model.hparams(), "model"); }
  Value data_hparams() const { return trainer.variables.hidden_in(data.hparams(), "data"); }

  /// Runs `code` between two steps of a fit as if this were a call of `stage` on `other_data`. Training's values and
  /// random state stay as they are.
  void between_steps(Stage stage, DataModuleBase& other_data, c10::function_ref<void()> code);

 private:
  std::string where();
  void explain(c10::Error& error) const;

  Stage stage_;
  bool is_within_fit_ = stage_ == Stage::Fit;
  std::shared_ptr<Context> context_;
  ScopedValue<Context*> model_attachment_;
  ScopedValue<Context*> data_attachment_;

 public:
  TrainerState& trainer;
  ModuleBase& model;
  DataModuleBase& data;
  Lineage lineage;
  const Group group;

  Context& context = *context_;
  /// It outlives `settings`, since the model's way back from its device needs it still.
  std::unique_ptr<Parallelism> parallelism;
  DeviceSettings settings;
  /// Null without the option.
  const std::unique_ptr<Profiler> profiler;
  Saver saver;
  Consensus consensus{group, trainer.stop_requests, saver, trainer.is_interrupted};
  LogRouter logs{trainer, group, consensus, profiler.get()};
  UserCode user{context, model, trainer.callbacks, profiler.get(), [this](c10::Error& error) { explain(error); }};
  BatchRunner batches{model, user, settings};
  Loaders loaders{data, user, batches, trainer.options, group, parallelism->ranks()};
  Planner planner{trainer, loaders, group, *parallelism};
};

/// What user code sees of `parts`, which need not be built yet.
std::shared_ptr<Context> context_for(CallParts& parts);
/// That of the call which `context` shows.
const DataModuleBase& data_module_of(Context& context);

}  // namespace fulgur::detail
