#include "callbacks/batch_norms.h"

#include <algorithm>

#include <torch/nn/modules/batchnorm.h>

namespace fulgur::detail {
namespace {

void collect(torch::nn::Module& layer, std::vector<BatchNorm>& found) {
  const auto add = [&](auto* norm) {
    if (!norm || std::ranges::count(found, &layer, &BatchNorm::layer) > 0) return;
    found.push_back({&layer, &norm->options, norm->running_mean, norm->running_var, norm->num_batches_tracked});
  };
  add(layer.as<torch::nn::BatchNorm1d>());
  add(layer.as<torch::nn::BatchNorm2d>());
  add(layer.as<torch::nn::BatchNorm3d>());
  for (const auto& child : layer.children()) collect(*child, found);
}

}  // namespace

std::vector<BatchNorm> batch_norms(torch::nn::Module& module) {
  std::vector<BatchNorm> found;
  collect(module, found);
  return found;
}

}  // namespace fulgur::detail
