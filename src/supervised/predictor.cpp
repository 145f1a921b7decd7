#include <fulgur/supervised/predictor.h>

#include <random>

#include "base/messages.h"
#include "base/random.h"
#include "device/random_state.h"
#include "libtorch/models/script_graph.h"
#include "models/pt2_archive.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "supervised/served_model.h"
#include "supervised/trained.h"

namespace fulgur {
namespace detail {
namespace {

/// What is wrong with any other file is for the reader of checkpoints to say.
bool is_model_file(const std::filesystem::path& path) try {
  bool has_code = false;
  storage_of(path).read(path, [&](Input& input) {
    const ZipReader zip(input);
    has_code = is_torchscript(zip) || Pt2Archive::matches(zip);
  });
  return has_code;
} catch (const std::runtime_error&) {
  return path.extension() == ".pt2";
}

std::shared_ptr<SupervisedModule> open_module(const std::filesystem::path& path, const PredictorOptions& options) {
  require_at_least("Predictor", "num_threads", options.num_threads, 1);
  require(is_run_folder(path) || storage_of(path).is_file(path),
          "there is no model's file, checkpoint or run's folder at {:?}. Name one, such as fulgur_logs/version_0.",
          path.string());
  const c10::InferenceMode ordinary_tensors(false);
  const auto module = is_model_file(path) ? std::make_shared<SupervisedModule>(SupervisedModuleOptions{.path = path})
                                          : open_trained(path).module;
  module->eval();
  for (const at::Tensor& parameter : module->parameters()) parameter.set_requires_grad(false);
  if (!options.device.is_cpu()) module->to(options.device);
  return module;
}

std::uint64_t random_seed() {
  std::random_device random;
  return std::uint64_t{random()} << 32U | random();
}

}  // namespace

ServedModel::ServedModel(const std::filesystem::path& path, const PredictorOptions& options)
    : module_(open_module(path, options)),
      seed_(options.seed ? *options.seed : random_seed()),
      inference_(*module_, {.threads = static_cast<int>(options.num_threads)}) {}

void ServedModel::use(c10::function_ref<void(Inference&)> code) {
  const at::Device device = inference_.device();
  std::unique_lock turn(device_, std::defer_lock);
  if (!device.is_cpu()) turn.lock();
  with_noise(device, [&] { return derive_seed(seed_, noisy_calls_++); }, [&] { code(inference_); });
}

}  // namespace detail

Predictor::Predictor(const std::filesystem::path& path, const PredictorOptions& options)
    : model_(std::make_shared<detail::ServedModel>(path, options)) {}

std::vector<at::Tensor> Predictor::predict(const std::vector<at::Tensor>& inputs) const {
  std::vector<at::Tensor> outputs;
  model_->use([&](detail::Inference& inference) {
    inference.predict(inputs, [&](std::span<const at::Tensor> results) {
      for (const at::Tensor& result : results) outputs.push_back(result.clone());
    });
  });
  return outputs;
}

std::vector<at::Tensor> Predictor::vjp(const std::vector<at::Tensor>& inputs,
                                       const std::vector<at::Tensor>& output_gradients) const {
  const auto weight_for = [&](std::size_t place, const at::Tensor& output) {
    detail::require(output_gradients[place].sizes() == output.sizes(),
                    "Predictor: output gradient {} has the shape {}, and that output {}. Give it the same.", place + 1,
                    output_gradients[place].sizes(), output.sizes());
    return output_gradients[place];
  };
  std::vector<at::Tensor> gradients;
  model_->use(
      [&](detail::Inference& inference) { gradients = inference.vjp(inputs, output_gradients.size(), weight_for); });
  return gradients;
}

}  // namespace fulgur
