#pragma once

#include <torch/csrc/jit/api/module.h>

namespace fulgur::detail {

using TracedFunction = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

/// A TorchScript module with the tree and the weights of `module`, whose `forward` has the ops that `forward` runs on
/// `inputs`. Throws if that reads a tensor's value.
torch::jit::Module trace_module(const torch::nn::Module& module, const TracedFunction& forward,
                                const std::vector<at::Tensor>& inputs);

/// In C++, `x.size(0)` is a plain number, which a trace has as a constant. Where those of `traced` and of a trace of a
/// batch with one more sample differ, this has `traced` compute them from the size of its input `batched`.
void let_batch_size_vary(torch::jit::Module& traced, const torch::jit::Module& one_larger, std::size_t batched,
                         std::int64_t batch_size);

/// What the traced file with these `bytes` gives, with its ops as they are written.
std::vector<at::Tensor> run_file(const std::string& bytes, const std::vector<at::Tensor>& inputs);

}  // namespace fulgur::detail
