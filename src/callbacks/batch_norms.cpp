#include "callbacks/batch_norms.h"

#include <algorithm>

#include <torch/nn/modules/batchnorm.h>

#include "models/layers.h"

namespace fulgur::detail {
namespace {

void add_loaded(Layer& layer, std::vector<BatchNorm>& found) {
  if (!layer.batch_norm && layer.name().find("BatchNorm") == std::string::npos) return;
  const auto buffers = layer.named_buffers(/*recurse=*/false);
  const auto buffer = [&](const std::string& name) { return buffers.contains(name) ? buffers[name] : at::Tensor(); };
  found.push_back({&layer, layer.batch_norm ? &*layer.batch_norm : nullptr, buffer("running_mean"),
                   buffer("running_var"), buffer("num_batches_tracked")});
}

void collect(torch::nn::Module& layer, std::vector<BatchNorm>& found) {
  const auto add = [&](auto* norm) {
    if (!norm || std::ranges::count(found, &layer, &BatchNorm::layer) > 0) return;
    found.push_back({&layer, &norm->options, norm->running_mean, norm->running_var, norm->num_batches_tracked});
  };
  add(layer.as<torch::nn::BatchNorm1d>());
  add(layer.as<torch::nn::BatchNorm2d>());
  add(layer.as<torch::nn::BatchNorm3d>());
  if (auto* loaded = dynamic_cast<Layer*>(&layer); loaded && std::ranges::count(found, &layer, &BatchNorm::layer) == 0)
    add_loaded(*loaded, found);
  for (const auto& child : layer.children()) collect(*child, found);
}

}  // namespace

std::vector<BatchNorm> batch_norms(torch::nn::Module& module) {
  std::vector<BatchNorm> found;
  collect(module, found);
  return found;
}

}  // namespace fulgur::detail
