#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

#include <fulgur/data/any_batch.h>

namespace fulgur {

namespace detail {

using TensorFunction = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

void write_torchscript(torch::nn::Module& module, const std::filesystem::path& path, const TensorFunction& forward,
                       const std::vector<at::Tensor>& inputs);

}  // namespace detail

/// Writes a TorchScript file that computes `forward(inputs...)` in eval mode, with the weights of `module`. `inputs`
/// are one batch, with a sample in each row. Several resulting tensors become a tuple.
///
/// The file has the ops that this batch ran through. Unless it then gives the results of `forward` for a batch of
/// another size too, this throws and writes nothing.
template <class Forward, std::convertible_to<at::Tensor>... Inputs>
  requires(!std::convertible_to<Forward, at::Tensor>)
void export_torchscript(torch::nn::Module& module, const std::filesystem::path& path, const Forward& forward,
                        const Inputs&... inputs) {
  const auto unpacked = [&]<std::size_t... Index>(const std::vector<at::Tensor>& given, std::index_sequence<Index...>) {
    return AnyBatch(forward(given[Index]...)).tensors();
  };
  const detail::TensorFunction erased = [&](const std::vector<at::Tensor>& given) {
    return unpacked(given, std::index_sequence_for<Inputs...>());
  };
  detail::write_torchscript(module, path, erased, {inputs...});
}

/// The same for `module.forward`.
template <std::derived_from<torch::nn::Module> Model, std::convertible_to<at::Tensor>... Inputs>
void export_torchscript(Model& module, const std::filesystem::path& path, const Inputs&... inputs) {
  export_torchscript(module, path, [&](const auto&... given) { return module.forward(given...); }, inputs...);
}

}  // namespace fulgur
