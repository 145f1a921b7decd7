#include <fulgur/models/loaded_model.h>

#include <algorithm>

#include <fmt/ranges.h>

#include "base/checksum.h"
#include "base/messages.h"
#include "libtorch/models/script_graph.h"
#include "models/access.h"
#include "models/mlp.h"
#include "models/pt2_graph.h"
#include "state/other_formats.h"
#include "storage/storage.h"

namespace fulgur {

struct LoadedModel::Graphs {
  struct File {
    detail::Modes modes;
    std::unique_ptr<detail::ModelGraph> graph;
  };

  std::filesystem::path path;
  std::uint32_t structure = 0;
  File main;
  /// Without a graph, the main one evaluates too.
  File evaluation;
};

namespace detail {
namespace {

std::unique_ptr<ModelGraph> read_model(Input& input, LayerTree& layers, Modes& modes) {
  require(input.size() > 0, "it is empty.");
  const std::string start = start_of(input);
  constexpr std::string_view only_weights =
      "it has weights, but not the model's code. In Python, save the model with torch.export.save or torch.jit.save.";
  require(!start.starts_with("\x80\x02\x8A") && start.find(std::string_view("\0\0\0\0{", 5)) != 4, "{}", only_weights);
  if (!start.starts_with("PK")) refuse_other_format(start);
  ZipReader zip(input);
  if (is_torchscript(zip)) return load_script_graph(input, layers, modes);
  if (Pt2Archive::matches(zip)) {
    Pt2Archive archive(input, zip);
    return load_pt2_graph(archive, layers, modes);
  }
  refuse_other_archive(input);
  fail("{}", only_weights);
}

std::unique_ptr<ModelGraph> load_graph(const std::filesystem::path& path, LayerTree& layers, Modes& modes) try {
  const c10::InferenceMode ordinary_tensors(false);
  std::unique_ptr<ModelGraph> graph;
  storage_of(path).read(path, [&](Input& input) { graph = read_model(input, layers, modes); });
  return graph;
} catch (const c10::Error& error) {
  fail("Can't load the model {:?}: {}", path.string(), error.msg());
} catch (const std::exception& error) {
  fail("Can't load the model {:?}: {}", path.string(), error.what());
}

/// Sorted, since the order of the weights depends on how the model was exported.
std::string shapes_of(const torch::nn::Module& model) {
  std::vector<std::string> shapes;
  for (const auto& tensors : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& tensor : tensors) shapes.push_back(text("{}{}", tensor.key(), tensor->sizes()));
  }
  std::ranges::sort(shapes);
  return join(shapes);
}

}  // namespace

std::shared_ptr<LoadedModel> LoadedModelAccess::load(const std::filesystem::path& path,
                                                     const LoadModelOptions& options) {
  std::shared_ptr<LoadedModel> model(new LoadedModel);
  auto& [file, structure, main, evaluation] = *model->graphs_;
  file = path;
  LayerTree layers(*model);
  main.graph = load_graph(path, layers, main.modes);
  structure = crc32_of(shapes_of(*model), main.graph->structure.checksum());
  main.modes.connect(*model, options.train_all_layers);
  if (const auto missing = main.modes.missing_in_training()) {
    warn("load_model: {:?} {} To train it as in Python, call train() before exporting it.", path.string(), *missing);
  }
  const auto buffers = model->named_buffers();
  const auto parameters = model->named_parameters();
  for (const std::string& written : main.modes.writes()) {
    if (!buffers.contains(written) && !parameters.contains(written)) {
      warn(
          "load_model: the model changes {:?}, which checkpoints don't hold. Make it a persistent buffer if a resume "
          "needs it.",
          written);
    }
  }

  if (!options.eval_path.empty()) {
    layers.close();
    evaluation.graph = load_graph(options.eval_path, layers, evaluation.modes);
    require(evaluation.graph->input_names == main.graph->input_names,
            "load_model: {:?} takes {}, but eval_path takes {}. Export both with the same inputs.", path.string(),
            join(main.graph->input_names), join(evaluation.graph->input_names));
    require(!evaluation.modes.updates_statistics(),
            "load_model: eval_path {:?} was exported in training mode. Call eval() before exporting it.",
            options.eval_path.string());
  } else if (const auto fixed = main.modes.fixed_in_evaluation()) {
    warn("load_model: {:?} {} If it shouldn't, export it a second time after eval(), and give that as eval_path.",
         path.string(), *fixed);
  }
  return model;
}

std::shared_ptr<LoadedModel> LoadedModelAccess::mlp(const std::vector<std::int64_t>& hidden,
                                                    const std::string& activation) {
  const c10::InferenceMode ordinary_tensors(false);
  std::shared_ptr<LoadedModel> model(new LoadedModel);
  LayerTree layers(*model);
  model->graphs_->main.graph = std::make_unique<Mlp>(layers, hidden, activation);
  return model;
}

std::uint32_t LoadedModelAccess::structure(const LoadedModel& model) { return model.graphs_->structure; }

std::vector<at::Tensor> LoadedModelAccess::buffers_written_in_evaluation(const LoadedModel& model) {
  const auto& [file, structure, main, evaluation] = *model.graphs_;
  std::vector<at::Tensor> written;
  if (evaluation.graph || main.modes.writes().empty()) return written;
  for (const auto& tensors : {model.named_buffers(), model.named_parameters()}) {
    for (const std::string& name : main.modes.writes()) {
      if (const at::Tensor* tensor = tensors.find(name)) written.push_back(*tensor);
    }
  }
  return written;
}

bool LoadedModelAccess::writes_buffers(const LoadedModel& model) { return !model.graphs_->main.modes.writes().empty(); }

ModelGraph& LoadedModelAccess::graph(const LoadedModel& model) {
  const auto& [file, structure, main, evaluation] = *model.graphs_;
  return model.is_training() || !evaluation.graph ? *main.graph : *evaluation.graph;
}

}  // namespace detail

std::shared_ptr<LoadedModel> load_model(const std::filesystem::path& path, const LoadModelOptions& options) {
  return detail::LoadedModelAccess::load(path, options);
}

LoadedModel::LoadedModel() : graphs_(std::make_unique<Graphs>()) {}
LoadedModel::~LoadedModel() = default;

const std::filesystem::path& LoadedModel::path() const { return graphs_->path; }

const std::vector<std::string>& LoadedModel::input_names() const { return graphs_->main.graph->input_names; }

// NOLINTNEXTLINE(readability-make-member-function-const): it may change buffers
torch::OrderedDict<std::string, at::Tensor> LoadedModel::outputs(const std::vector<at::Tensor>& inputs) {
  const std::vector<std::string>& names = input_names();
  if (inputs.size() > names.size()) {
    detail::fail("LoadedModel: it got {} inputs, and takes {}: {}. Pass only these.", inputs.size(), names.size(),
                 detail::join(names));
  }
  std::vector<at::Tensor> all = inputs;
  all.resize(names.size());
  detail::ModelOutputs results = detail::LoadedModelAccess::graph(*this).run(all);
  detail::require(!results.is_empty(), "LoadedModel: it has returned no tensor. Export a model that returns one.");
  return results;
}

}  // namespace fulgur
