#include "callbacks/batch_norms.h"

#include <algorithm>

#include <torch/nn/modules/batchnorm.h>

#include "base/messages.h"
#include "base/scope.h"
#include "core/features.h"
#include "libtorch/models/layers.h"

namespace fulgur::detail {
namespace {

void add_loaded(LoadedLayer& layer, std::vector<BatchNorm>& found) {
  if (!layer.batch_norm && layer.name().find("BatchNorm") == std::string::npos) return;
  const auto buffers = layer.named_buffers(/*recurse=*/false);
  const auto buffer = [&](const std::string& name) { return buffers.contains(name) ? buffers[name] : at::Tensor(); };
  found.push_back({&layer, layer.batch_norm ? &*layer.batch_norm : nullptr, buffer("running_mean"),
                   buffer("running_var"), buffer("num_batches_tracked")});
}

void collect(torch::nn::Module& layer, std::vector<BatchNorm>& found) {
  if (std::ranges::count(found, &layer, &BatchNorm::layer) > 0) return;
  const auto add = [&](auto* norm) {
    if (norm)
      found.push_back({&layer, &norm->options, norm->running_mean, norm->running_var, norm->num_batches_tracked});
  };
  add(layer.as<torch::nn::BatchNorm1d>());
  add(layer.as<torch::nn::BatchNorm2d>());
  add(layer.as<torch::nn::BatchNorm3d>());
  if (auto* loaded = dynamic_cast<LoadedLayer*>(&layer)) add_loaded(*loaded, found);
  for (const auto& child : layer.children()) collect(*child, found);
}

}  // namespace

std::vector<BatchNorm> batch_norms(torch::nn::Module& module) {
  std::vector<BatchNorm> found;
  collect(module, found);
  return found;
}

void check_can_update_batch_norms(Context& context, std::string_view owner) {
  Features(context).check(Feature::ExtraPass);
  const std::vector<BatchNorm> norms = batch_norms(context.module());
  require(std::ranges::none_of(norms, [](const BatchNorm& norm) { return norm.mean.defined() && !norm.options; }),
          "{}: update_bn changes the momentum of batch norms, which the model's file has fixed. Export the model with "
          "torch.export, or leave it off; use_buffers averages the statistics instead.",
          owner);
  try {
    if (!norms.empty()) context.check_replay();
  } catch (const Error& error) {
    fail("{}: update_bn goes over the training data once more. {}", owner, error.what());
  }
}

void update_batch_norms(Context& context) {
  std::vector<BatchNorm> norms = batch_norms(context.module());
  std::erase_if(norms, [](const auto& norm) { return !norm.mean.defined() || !norm.layer->is_training(); });
  if (norms.empty()) return;
  const at::NoGradGuard no_grad;
  std::vector<std::optional<double>> momenta;
  for (const BatchNorm& norm : norms) {
    // Without a momentum all batches count equally, and the first replaces what was there.
    momenta.push_back(std::exchange(norm.options->momentum(), std::nullopt));
    norm.batches.zero_();
  }
  const AtExit restore([&] {
    for (std::size_t i = 0; i < norms.size(); ++i) norms[i].options->momentum() = momenta[i];
  });
  const Group peers = context.replay_training_data();
  if (peers.size() == 1) return;
  for (const BatchNorm& norm : norms) {
    for (const at::Tensor& moment : {norm.mean, norm.variance}) moment.copy_(peers.all_reduce(moment, Reduce::Mean));
  }
}

}  // namespace fulgur::detail
