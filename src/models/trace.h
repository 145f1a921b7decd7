#pragma once

#include <torch/csrc/jit/api/module.h>

#include <fulgur/models/export.h>

namespace fulgur::detail {

/// A TorchScript module with the tree and the weights of `module`, whose `forward` has the ops that `forward` runs on
/// `inputs`. Throws if that reads a tensor's value.
torch::jit::Module trace_module(const torch::nn::Module& module, const TensorFunction& forward,
                                const std::vector<at::Tensor>& inputs);

/// In C++, `x.size(0)` is a plain number, which a trace has as a constant. Where those of `traced` and of a trace of a
/// batch with one more sample differ, this has `traced` compute them from the size of its input `batched`.
void let_batch_size_vary(torch::jit::Module& traced, const torch::jit::Module& one_larger, std::size_t batched,
                         std::int64_t batch_size);

}  // namespace fulgur::detail
