#include <fulgur/trainer/load_from_checkpoint.h>

#include "base/messages.h"
#include "loops/checkpoints.h"
#include "trainer/load_module.h"

namespace fulgur::detail {

void load_into(ModuleBase& module, Checkpoint& checkpoint, const LoadOptions& options) {
  // on_load_checkpoint needs a context.
  TrainerState state{.options = {}};
  GivenLoaders no_data({});
  CallParts parts(Stage::Predict, state, module, no_data);
  parts.lineage.checkpoint = checkpoint.path();
  load_weights(parts, checkpoint, options);
}

void load_module(const std::filesystem::path& path, const std::function<ModuleBase&(const Value&)>& make,
                 const LoadOptions& options) {
  Checkpoint checkpoint = Checkpoint::read(path);
  Value hparams = Value::Dict();
  ModuleBase* module = nullptr;
  checkpoint.restoring([&] {
    hparams = checkpoint.hparams();
    module = &make(hparams);
  });
  const Value::Dict& used = *module->hparams().get_if<Value::Dict>();
  if (const auto* saved = hparams.get_if<Value::Dict>(); saved && !saved->empty()) {
    for (const auto& [name, value] : used) {
      if (!hparams.find(name)) warn("{:?} has no hyperparameter {:?}, so that keeps its default.", path.string(), name);
    }
  }
  load_into(*module, checkpoint, options);
}

}  // namespace fulgur::detail
