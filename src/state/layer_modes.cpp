#include "state/layer_modes.h"

#include <torch/nn/module.h>

namespace fulgur::detail {

LayerModes modes_of(torch::nn::Module& root) {
  LayerModes modes{{{std::shared_ptr<void>(), &root}, root.is_training()}};
  for (const auto& layer : root.modules(/*include_self=*/false)) modes.emplace_back(layer, layer->is_training());
  return modes;
}

// train() sets a whole subtree, so in this order each layer has the last word on itself.
void set_modes(const LayerModes& modes) {
  for (const auto& [layer, is_training] : modes) layer->train(is_training);
}

EvalScope::EvalScope(torch::nn::Module& module) : earlier_(modes_of(module)) { module.eval(); }

}  // namespace fulgur::detail
