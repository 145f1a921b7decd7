#include "train.h"

#include <algorithm>

#include <fulgur/callbacks/model_checkpoint.h>
#include <fulgur/callbacks/prediction_writer.h>
#include <fulgur/cli/cli.h>
#include <fulgur/supervised/file_data_module.h>
#include <fulgur/supervised/supervised_module.h>

#include "base/messages.h"
#include "cli/notes.h"
#include "runs/checkpoint_paths.h"
#include "trainer/trainer_impl.h"

namespace fulgur::tool {
namespace {

template <class T>
detail::Option explained_options() {
  detail::Option options = detail::describe_options_of<T>();
  detail::add_notes(options, detail::short_type_name(typeid(T)));
  for (detail::Option& part : options.parts) {
    if (part.name == "table") detail::add_notes(part, "Table");
    if (part.name == "images") detail::add_notes(part, "ImageFolder");
  }
  return options;
}

class BestCheckpoint final : public ModelCheckpoint {
 public:
  using ModelCheckpoint::ModelCheckpoint;

 private:
  bool keeps_unranked() const override { return false; }
};

/// Beside the files of the first `ModelCheckpoint`, which stays.
void keep_the_best(detail::TrainerImpl& trainer) {
  const CheckpointKeeper::Files newest = detail::CheckpointPaths(trainer.state).keepers().front();
  trainer.additions.add_beside_defaults(
      std::make_shared<BestCheckpoint>(ModelCheckpointOptions{.dirpath = newest.dirpath,
                                                              .filename = "best-{epoch}-{step}",
                                                              .monitor = "val_loss",
                                                              .save_trained_only = newest.saved.trained_only,
                                                              .save_weights_only = newest.saved.weights_only}));
}

/// Predictions that nothing stores would be lost, since there is no program to receive them.
void invoke(const detail::Invocation& call) {
  detail::TrainerImpl& trainer = detail::TrainerImpl::of(call.trainer);
  trainer.apply_additions();
  const auto is_writer = [](const auto& callback) { return dynamic_cast<PredictionWriter*>(&*callback) != nullptr; };
  if (std::ranges::count(call.stages, Stage::Predict) > 0 && std::ranges::none_of(trainer.state.callbacks, is_writer))
    call.trainer.add<PredictionWriter>({});
  const auto ranks = [](const auto& keeper) { return !keeper.second->files().monitor.empty(); };
  const TrainerOptions& options = call.trainer.options();
  if (std::ranges::count(call.stages, Stage::Fit) > 0 && *call.data.find("val") != "" && options.enable_checkpointing &&
      options.limit_val_batches.value() > 0 && std::ranges::none_of(trainer.state.keepers(), ranks))
    keep_the_best(trainer);
  if (const Stage first = call.stages.front(); first != Stage::Fit) {
    if (const FitOptions from = call.files(first); from.ckpt_path.empty() && from.weights_path.empty())
      detail::inform("This uses the weights in the model's file. For those of a training run, add --ckpt_path best.");
  }
  detail::invoke<SupervisedModule, FileDataModule>(call);
}

}  // namespace

bool is_training_command(std::string_view word) {
  return word == "fit" || word == "validate" || word == "test" || word == "predict";
}

int train(int argc, const char* const* argv) {
  return detail::run_cli(
      argc, argv,
      {.data = explained_options<FileDataModule>,
       .data_type = &typeid(FileDataModule),
       .invoke = invoke,
       .model = explained_options<SupervisedModule>,
       .model_type = &typeid(SupervisedModule)},
      {.defaults = "optimizer: AdamW", .description = "Trains a model from Python on arrays, tables or images."});
}

}  // namespace fulgur::tool
