#pragma once

#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/options/batchnorm.h>

#include <fulgur/core/context.h>

namespace fulgur::detail {

/// One of LibTorch's batch norms, of any dimension, or one of a loaded model.
struct BatchNorm {
  torch::nn::Module* layer;
  /// Null if its file has fixed them.
  torch::nn::BatchNormOptions* options;
  /// Undefined unless it tracks running statistics.
  at::Tensor mean;
  at::Tensor variance;
  at::Tensor batches;
};

/// Those within `module`, itself included. One that is registered twice is listed once.
std::vector<BatchNorm> batch_norms(torch::nn::Module& module);

/// Collective. Measures their statistics anew, in one pass over the training data.
void update_batch_norms(Context& context);
/// Throws, naming `owner`, if that would fail.
void check_can_update_batch_norms(Context& context, std::string_view owner);

}  // namespace fulgur::detail
