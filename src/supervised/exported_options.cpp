#include "supervised/exported_options.h"

#include <fulgur/config/from_value.h>

#include "base/messages.h"
#include "models/exported_file.h"
#include "supervised/network.h"

namespace fulgur::detail {

SupervisedModuleOptions with_options_of_file(const SupervisedModuleOptions& given) {
  if (given.path.empty()) return given;
  require(!given.mlp,
          "SupervisedModule: both model.path and model.mlp are set. Keep one of them, and set the other to null.");
  const ExportedFile file = ExportedFile::read(given.path);
  State saved = file.options;
  if (const Value* loss = file.metadata.find("loss"); loss != nullptr && saved.is_null()) saved["loss"] = *loss;
  if (saved.is_null()) return given;

  const Value own = to_value(given);
  const Value defaults = to_value(SupervisedModuleOptions());
  Value::Dict merged = *own.get_if<Value::Dict>();
  for (auto& [name, value] : merged) {
    const State* theirs = saved.find(name);
    if (theirs == nullptr || theirs->as<Value>() == value) continue;
    const bool is_open = value == *defaults.find(name);
    require(is_open || (name != "activation" && (name != "normalize" || !theirs->as<bool>())),
            "SupervisedModule: {:?} was trained with another model.{}. Leave that option out.", given.path.string(),
            name);
    if (is_open) value = theirs->as<Value>();
  }
  return read_new<SupervisedModuleOptions>(merged, "the options in " + given.path.string());
}

Value options_to_export(const SupervisedModule& module) {
  auto given = read_new<SupervisedModuleOptions>(module.hparams(), "hyper_parameters");
  given.normalize = !Network::of(module).normalization().is_empty();
  const Value all = to_value(with_options_of_file(given));
  Value::Dict kept;
  for (const char* name :
       {"activation", "class_dim", "ignore_index", "loss", "metrics", "mlp", "normalize", "train_all_layers"})
    kept.emplace_back(name, *all.find(name));
  return kept;
}

}  // namespace fulgur::detail
