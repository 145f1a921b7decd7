#include <fulgur/supervised/export_model.h>

#include <algorithm>
#include <limits>
#include <optional>

#include <ATen/ATen.h>

#include <fulgur/state/state_dict.h>

#include "base/location.h"
#include "base/messages.h"
#include "base/scope.h"
#include "config/json.h"
#include "device/random_state.h"
#include "libtorch/models/script_export.h"
#include "models/access.h"
#include "models/peft_adapter.h"
#include "models/pt2_writer.h"
#include "models/transformers_folder.h"
#include "storage/storage.h"
#include "supervised/exported_options.h"
#include "supervised/inference_program.h"
#include "supervised/trained.h"

namespace fulgur {
namespace detail {
namespace {

namespace fs = std::filesystem;

Value metadata_of(const Trained& trained) {
  const NamedLoss* loss = Network::of(*trained.module).loss();
  return Value::Dict{{"format", metadata_format},
                     {"data", trained.meaning.as<Value>()},
                     {"loss", loss != nullptr ? std::string(split(loss->names, ' ').front()) : "model"}};
}

/// The file must give what the network gives, if that takes the examples and gives the same twice.
void check_exported(const fs::path& file, const Network& network, const InferenceProgram& inference) {
  const std::shared_ptr<LoadedModel> loaded = LoadedModelAccess::load(file, {}, {.warns = false});
  loaded->eval();
  // A model may write to its inputs.
  const auto examples_for = [&](const std::vector<std::string>& names) {
    std::vector<at::Tensor> inputs;
    inputs.reserve(names.size());
    for (const std::string& name : names) inputs.push_back(inference.examples[name].clone());
    return inputs;
  };
  const auto run = [&] { return network.run({.inputs = examples_for(inference.examples.keys())}); };
  const IsolatedRandomState isolated(at::kCPU);
  std::optional<ModelOutputs> expected;
  try {
    expected = run();
  } catch (const std::exception&) {
    return;
  }
  const auto is_close = [](const at::Tensor& one, const at::Tensor& other) {
    return one.sizes() == other.sizes() && at::allclose(one.to(other.scalar_type()), other, /*rtol=*/1e-5,
                                                        /*atol=*/1e-7, /*equal_nan=*/true);
  };
  const ModelOutputs again = run();
  const std::vector<at::Tensor> results = loaded->outputs(examples_for(loaded->input_names())).values();
  for (std::size_t place = 0; const Pt2Program::Port& output : inference.program.outputs) {
    if (!output.is_users() || output.tensor().empty()) continue;
    const at::Tensor& wanted = (*expected)[output.name];
    require(is_close(results.at(place++), wanted) || !is_close(again[output.name], wanted),
            "the file's output {:?} would not be the trained model's. Take the weights with `fulgur convert`, and "
            "export the model in Python.",
            output.name);
  }
}

/// `check` reads the bytes from a local file before they get the name `target`.
void write_checked(const fs::path& target, const std::function<void(const Sink&)>& fill,
                   const std::function<void(const fs::path&)>& check) {
  const fs::path draft = partial_name(is_url(target) ? fs::temp_directory_path() / target.filename() : target);
  const AtExit tidy([&] {
    std::error_code only_a_leftover;
    fs::remove(draft, only_a_leftover);
  });
  make_folder(draft.parent_path());
  OutputFile file(draft, OutputFile::Start::Empty);
  fill([&](std::string_view bytes) { file.write(bytes); });
  file.sync();
  check(draft);
  if (is_url(target)) return storage_of(target).replace(target, fill, Existing::Refuse);
  publish(draft, target, Existing::Refuse);
}

/// Fulgur reads tables as float64, so training never showed this.
void tell_of_fine_inputs(const Network& network) {
  constexpr double tolerated_share_of_deviation = 1e-3;
  for (const auto& [place, scaler] : network.normalization().inputs()) {
    const at::Tensor rounding = scaler->mean.abs() * std::numeric_limits<float>::epsilon();
    if ((rounding > scaler->scale * tolerated_share_of_deviation).any().item<bool>()) {
      inform("some numbers of the input {:?} vary too little for float32. In PyTorch and C++, pass it as float64.",
             network.model().input_names().at(place));
    }
  }
}

void export_pt2(const Trained& trained, const fs::path& target) {
  const Network& network = Network::of(*trained.module);
  const State weights = state_dict(*trained.module);
  const State* learnt = trained.meaning.find("target");
  const std::string* target_name = learnt != nullptr ? learnt->get_if<std::string>() : nullptr;
  const InferenceProgram inference(network, weights, target_name != nullptr ? *target_name : "");
  const auto fill = [&](const Sink& sink) {
    Pt2Writer writer(sink);
    writer.add(Pt2Part::Model, inference.program);
    const std::vector<ModelFile> files = LoadedModelAccess::files(network.model());
    if (!files.empty()) writer.add(Pt2Part::Training, files.front().program(weights));
    if (files.size() > 1) writer.add(Pt2Part::Evaluation, files.back().program(weights));
    writer.add(options_record, options_to_export(*trained.module));
    writer.add(text("extra/{}", metadata_file), metadata_of(trained));
    writer.finish();
  };
  write_checked(target, fill, [&](const fs::path& file) { check_exported(file, network, inference); });
  tell_of_fine_inputs(network);
  const std::vector<std::string> taken = inference.program.input_names();
  if (taken.size() < inference.examples.size()) inform("the file computes no loss, and takes only {}.", join(taken));
}

void export_script(const Trained& trained, const fs::path& target) {
  const Network& network = Network::of(*trained.module);
  require(network.normalization().is_empty(),
          "its model is TorchScript, which has no place for the normalization. Save the model with torch.export.save, "
          "fit that for 0 epochs with this checkpoint as weights_path, and export the new run.");
  const std::vector<ModelFile> files = LoadedModelAccess::files(network.model());
  const State weights = state_dict(network.model());
  const auto weight = [&](const std::string& name) { return weights.at(name).as<at::Tensor>(); };
  std::string bytes;
  storage_of(files.back().path).read(files.back().path, [&](Input& input) {
    bytes =
        trained_script(input, weight, /*switches_off=*/files.size() == 1, metadata_file, to_json(metadata_of(trained)));
  });
  write_checked(
      target, [&](const Sink& sink) { sink(bytes); },
      [](const fs::path& file) { LoadedModelAccess::load(file, {}, {.warns = false}); });
}

void export_file(const Trained& trained, const fs::path& target) {
  const bool is_script = !LoadedModelAccess::graph(trained.module->model()).converts_inputs;
  const std::string extension = target.extension();
  require(is_script || extension == ".pt2",
          "the target's name must end in .pt2. PyTorch takes that on to ONNX, and `fulgur convert` writes weights "
          "alone. For a folder of Hugging Face, name the one that the model came from as the original.");
  require(!is_script || extension == ".pt",
          "its model is TorchScript, and stays that, so the target's name must end in .pt. For a .pt2 file, train a "
          "model that torch.export.save wrote.");
  is_script ? export_script(trained, target) : export_pt2(trained, target);
  if (const NamedLoss* loss = Network::of(*trained.module).loss(); loss != nullptr && loss->takes_logarithms) {
    inform("the file returns logarithms, which {} takes. In PyTorch, C and C++, take exp() of them, as predict does.",
           split(loss->names, ' ').front());
  }
}

void export_folder(const Trained& trained, const fs::path& original, const fs::path& target) {
  const LoadedModel& model = trained.module->model();
  require(Network::of(*trained.module).normalization().is_empty() && Network::of(*trained.module).mlp() == nullptr,
          "a folder of Hugging Face has no place for model.mlp or model.normalize. Export a .pt2 file instead.");
  const State* classes = trained.meaning.find("classes");
  const auto contents = [&] {
    if (is_adapter_folder(original))
      return peft_adapter(model, state_dict(*LoadedModelAccess::load(model.path(), {}, {.warns = false})), original);
    return transformers_folder(model, classes ? classes->as<std::vector<std::string>>() : std::vector<std::string>(),
                               original);
  };
  try {
    contents().write(original, target);
  } catch (const Error& error) {
    fail("the original is {:?}, and {}", original.string(), error.what());
  }
}

/// Returns the target's full name.
fs::path checked_target(const fs::path& target, const fs::path& original) {
  const fs::path name = resolve(target / "").parent_path();
  const bool is_free_folder = !original.empty() && fs::is_directory(name) && fs::is_empty(name);
  require(is_free_folder || !storage_of(name).exists(name), "{:?} exists already. Delete it, or choose another name.",
          target.string());
  if (original.empty()) return name;
  require(fs::is_directory(local_path(original, "a model's folders")),
          "the original {:?} is no folder. Name one that save_pretrained wrote.", original.string());
  require(!is_within(fs::weakly_canonical(local_path(name, "a model's folders")), fs::canonical(original)),
          "the target is within the original. Choose a place outside of it.");
  return name;
}

}  // namespace
}  // namespace detail

void export_model(const std::filesystem::path& source, const std::filesystem::path& target,
                  const ExportModelOptions& options) {
  const auto explained = [&](const auto& code) {
    try {
      return code();
    } catch (const std::exception& error) {
      const auto* of_libtorch = dynamic_cast<const c10::Error*>(&error);
      detail::fail("Can't export {:?}: {}", source.string(), of_libtorch ? of_libtorch->msg() : error.what());
    }
  };
  const std::filesystem::path name = explained([&] { return detail::checked_target(target, options.original); });
  const detail::Trained trained = detail::open_trained(source);
  explained([&] {
    const at::NoGradGuard no_grad;
    options.original.empty() ? detail::export_file(trained, name)
                             : detail::export_folder(trained, options.original, name);
  });
  detail::inform("wrote {:?}, with the weights of {:?}.", target.string(), trained.checkpoint.string());
}

}  // namespace fulgur
