// The models in tests/unit/models/files/, and the same one in C++.
#pragma once

#include "support/models.h"

namespace fulgur::test {

inline std::filesystem::path model_file(const std::string& name) {
  return std::filesystem::path(FULGUR_TESTS) / "unit/models/files" / name;
}

inline constexpr std::array model_files{"net.pt2", "traced.pt", "scripted.pt"};

struct TwinNet : torch::nn::Module {
  TwinNet() {
    namespace nn = torch::nn;
    for (int i = 0; i < 2; ++i)
      blocks->push_back(nn::Sequential(nn::Linear(8, 8), nn::BatchNorm1d(8), nn::ReLU(), nn::Dropout(0.25)));
  }

  torch::Tensor forward(const torch::Tensor& input) {
    torch::Tensor x = first(input) * torch::linspace(1, 2, 8).to(input.options()) + 1;
    for (const auto& block : *blocks) x = block->as<torch::nn::Sequential>()->forward(x);
    return head(x);
  }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(6, 8));
  torch::nn::ModuleList blocks = register_module("blocks", torch::nn::ModuleList());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
};

/// The last batch is short.
inline DataLoader<SupervisedBatch> supervised_loader(std::int64_t batches, bool shuffle = true) {
  const torch::Tensor input = numbers((4 * batches - 1) * 6).sin().view({-1, 6});
  return {SupervisedBatch{.inputs = {input}, .target = (input.sum(1) > 0).to(torch::kLong)},
          {.batch_size = 4, .shuffle = shuffle}};
}

inline std::vector<std::vector<double>> state_values(const torch::nn::Module& module) {
  std::vector<std::vector<double>> all;
  const State state = state_dict(module);
  for (const auto& [name, tensor] : state.entries()) all.push_back(values(tensor.as<torch::Tensor>()));
  return all;
}

/// The weights after three epochs.
inline std::vector<std::vector<double>> fit_loaded(const std::string& file, TrainerOptions options,
                                                   const FitOptions& from = {},
                                                   const std::function<void(Trainer&, ModuleBase&)>& after = {}) {
  seed_everything(1);
  options.deterministic = Deterministic::Warn;
  options.max_epochs = 3;
  SupervisedModule model({.loss = "cross_entropy", .metrics = {"accuracy"}, .path = model_file(file)});
  Trainer trainer(quiet(options));
  trainer.fit(model, supervised_loader(8), supervised_loader(2, false), from);
  if (after) after(trainer, model);
  return state_values(model);
}

}  // namespace fulgur::test
