#include "supervised/trained.h"

#include <algorithm>

#include "base/location.h"
#include "base/messages.h"
#include "models/access.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "trainer/load_module.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// The existing files that `named` may have meant in the run of `checkpoint`, the likeliest first.
std::vector<fs::path> places_of(const fs::path& named, const fs::path& checkpoint) {
  std::vector<fs::path> places;
  if (named.is_relative() && !is_url(named) && !is_url(checkpoint)) {
    for (fs::path folder = resolve(checkpoint); folder.has_relative_path();)
      places.push_back((folder = folder.parent_path()) / named);
  }
  places.push_back(named);
  places.push_back(checkpoint.parent_path() / named.filename());
  std::erase_if(places, [](const fs::path& place) { return !storage_of(place).is_file(place); });
  return places;
}

std::shared_ptr<SupervisedModule> module_for(const Checkpoint& checkpoint) {
  const Value hparams = checkpoint.hparams();
  require(hparams.find("loss") != nullptr && hparams.find("path") != nullptr,
          "it has weights, but its model is a class of another program. Load it there, with load_from_checkpoint, and "
          "write a model's file with export_torchscript.");
  const auto saved = read_new<SupervisedModuleOptions>(hparams, "hyper_parameters");
  if (saved.mlp) return std::make_shared<SupervisedModule>(saved);

  const Experiment& experiment = checkpoint.origin().experiment;
  const auto model = std::ranges::find_if(experiment, &Ingredient::is_model);
  const std::vector<fs::path> places = places_of(saved.path, checkpoint.path());
  for (const fs::path& place : places) {
    SupervisedModuleOptions options = saved;
    options.path = place;
    if (const auto others = places_of(saved.eval_path, checkpoint.path()); !others.empty())
      options.eval_path = others.front();
    auto module = std::make_shared<SupervisedModule>(options);
    if (model == experiment.end() || !model->content || model->content == LoadedModelAccess::structure(module->model()))
      return module;
  }
  fail("it has the weights for the model {:?}, and {}. Put the file that was trained back, or beside the checkpoint.",
       saved.path.string(),
       places.empty() ? "that file is not there" : text("{:?} has other ops or shapes", places.front().string()));
}

}  // namespace

Trained open_trained(const fs::path& path) {
  Checkpoint checkpoint = is_run_folder(path) ? best_of_run(path, Contents::All) : Checkpoint::read(path);
  std::shared_ptr<SupervisedModule> module;
  checkpoint.restoring([&] {
    require(checkpoint.origin().nonfinite.empty(), "its weights have turned NaN or infinite. Take an earlier one.");
    module = module_for(checkpoint);
  });
  load_into(*module, checkpoint, {});
  module->eval();
  return {std::move(module), checkpoint.meaning(), checkpoint.path()};
}

}  // namespace fulgur::detail
