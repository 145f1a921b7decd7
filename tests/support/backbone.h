#pragma once

// A model for the callbacks that change weights, and a check that they resume exactly.

#include "support/models.h"

namespace fulgur::test {

/// Its backbone has a batch norm and dropout.
struct Backboned : Probe {
  torch::Tensor forward(const torch::Tensor& batch) { return layer(head(backbone->forward(batch))); }

  Loss training_step(const torch::Tensor& batch, const Step& step) override {
    if (in_training) in_training(batch, step);
    return (forward(batch) - batch.cos()).square().mean();
  }

  void validation_step(const torch::Tensor& batch, const Step& step) override {
    Probe::validation_step(batch, step);
    log("output", forward(batch).mean());
  }

  Optimization configure_optimizers() override {
    if (optimization) return optimization();
    std::vector<torch::Tensor> trained = parameters();
    std::erase_if(trained, [](const torch::Tensor& parameter) { return !parameter.requires_grad(); });
    return optim::Adam(trained, {.lr = 0.05});
  }

  torch::nn::Linear first{1, 6};
  torch::nn::BatchNorm1d norm{6};
  torch::nn::Sequential backbone =
      register_module("backbone", torch::nn::Sequential(first, norm, torch::nn::Tanh(), torch::nn::Dropout(0.2)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(6, 1));
};

inline DataLoader<torch::Tensor> waves(std::int64_t count = 12) {
  return {numbers(count).sin(), {.batch_size = 4, .shuffle = true}};
}

/// All numbers in a dict of tensors.
inline std::vector<double> contents(const State& weights) {
  std::vector<double> all;
  for (const auto& [name, tensor] : weights.entries())
    std::ranges::copy(values(tensor.as<torch::Tensor>()), std::back_inserter(all));
  return all;
}

inline std::vector<double> contents(const torch::nn::Module& module) { return contents(state_dict(module)); }

/// Checks that a run ends alike from checkpoints within and after each epoch, and from the end of a shorter run.
/// Returns its weights.
inline std::vector<double> expect_exact_resumption(const std::filesystem::path& folder, const TrainerOptions& options,
                                                   const std::function<void(Trainer&)>& equip) {
  std::vector<std::filesystem::path> saved;
  int files = 0;
  const auto run = [&](const std::filesystem::path& from, std::optional<std::int64_t> max_epochs) {
    seed_everything(1);
    Backboned model;
    TrainerOptions limited = quiet(options);
    limited.max_epochs = max_epochs;
    Trainer trainer(limited);
    equip(trainer);
    const auto save = [&](Context& context, const Event&) {
      if (from.empty()) context.request_checkpoint(saved.emplace_back(folder / c10::str(files++, ".ckpt")));
    };
    // Saving in every batch would hide what a callback puts off until a save.
    const auto save_some = [&](Context& context, const Event& event) {
      if (event.step.batch_idx > 0) save(context, event);
    };
    trainer.add<LambdaCallback>({.on_train_batch_end = save_some, .on_train_end = save, .on_train_epoch_end = save});
    trainer.fit(model, waves(12 * options.virtual_ranks.value_or(trainer.world_size())), numbers_loader(8, 4),
                {.ckpt_path = from});
    return std::pair(contents(model), trainer.callback_metrics());
  };
  run({}, *options.max_epochs - 1);
  saved.erase(saved.begin(), saved.end() - 1);
  const auto straight = run({}, options.max_epochs);
  stderr_of([&] {
    for (const std::filesystem::path& file : saved) EXPECT_EQ(run(file, options.max_epochs), straight) << file;
  });
  return straight.first;
}

}  // namespace fulgur::test
