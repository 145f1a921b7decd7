#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/ordered_dict.h>

#include <fulgur/state/state.h>

namespace fulgur {

namespace detail {
struct LoadedModelAccess;
}

struct LoadModelOptions {
  /// The same model, exported after `eval()`, to run in evaluation. Only a model whose own code asks for
  /// `self.training` needs it. Its weights are not read.
  std::filesystem::path eval_path{};
  /// Put every layer into training mode, whatever mode the file gives it.
  bool train_all_layers = false;
};

class LoadedModel;

/// Loads what `torch.export.save`, `export_model` or `torch.jit.save` wrote, onto the CPU. Its layers have the modes
/// that the file gives them. Throws if the file has something that can't run, and warns of what `train()` and `eval()`
/// can't switch.
///
/// Such a file is a program. Load it only if you would run its author's code.
std::shared_ptr<LoadedModel> load_model(const std::filesystem::path& path, const LoadModelOptions& options = {});

/// A model from Python. Its submodules, parameters and buffers have Python's names, and each layer follows its own
/// `train()` and `eval()`.
class LoadedModel final : public torch::nn::Module {
 public:
  ~LoadedModel() override;

  /// The model's first output.
  template <std::convertible_to<at::Tensor>... Inputs>
  at::Tensor forward(const Inputs&... inputs) {
    return outputs({inputs...}).front().value();
  }

  /// All the tensors that it returns, each under its key or position in Python: "logits", "0", "states.1".
  torch::OrderedDict<std::string, at::Tensor> outputs(const std::vector<at::Tensor>& inputs);

  /// The file that it was loaded from.
  const std::filesystem::path& path() const;

  /// The tensors that it takes, in order.
  const std::vector<std::string>& input_names() const;

  /// What `export_model` has noted in the file: the "loss", and under "data" the columns, the classes and how images
  /// were prepared. Null for any other file.
  const State& metadata() const;

 private:
  friend detail::LoadedModelAccess;
  struct Graphs;

  LoadedModel();

  std::unique_ptr<Graphs> graphs_;
};

}  // namespace fulgur
