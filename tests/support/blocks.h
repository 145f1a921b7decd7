// A model of several blocks, for sharding and recomputation.
#pragma once

#include "support/captured.h"

namespace fulgur::test {

/// No size divides by two or three.
struct Block : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    return x + down(torch::dropout(norm(up(x)).relu(), 0.25, is_training()));
  }

  torch::nn::Linear up = register_module("up", torch::nn::Linear(5, 7));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(7));
  torch::nn::Linear down = register_module("down", torch::nn::Linear(7, 5));
};

/// Has a tied weight, a frozen one, one with a single row, one without dimensions, and two parameter groups.
struct Blocks : Module<torch::Tensor> {
  using Module::context;

  Blocks() {
    for (int i = 0; i < 3; ++i) blocks->push_back(std::make_shared<Block>());
    blocks[1]->as<Block>()->up->bias.set_requires_grad(false);
    register_parameter("head", embedding->weight);
  }

  torch::Tensor loss_on(const torch::Tensor& tokens) {
    torch::Tensor x = embedding(tokens) + shift;
    for (const std::size_t index : order) {
      const auto block = blocks->ptr<Block>(index);
      x = recomputes ? recompute(block, x) : block->forward(x);
    }
    return torch::nn::functional::cross_entropy(torch::linear(x, embedding->weight) * temperature, (tokens + 1) % 11);
  }

  Loss training_step(const torch::Tensor& tokens, const Step&) override {
    const torch::Tensor loss = loss_on(tokens);
    log("loss", loss, {.on_epoch = true, .sync_dist = true});
    return weighs ? Loss(loss, (tokens < 2).sum()) : loss;
  }

  void validation_step(const torch::Tensor& tokens, const Step&) override {
    log("val", loss_on(tokens), {.sync_dist = true});
  }
  torch::Tensor predict_step(const torch::Tensor& tokens, const Step&) override { return loss_on(tokens); }

  Optimization configure_optimizers() override {
    if (optimization) return optimization();
    optim::AdamW optimizer(blocks->parameters(), {.lr = 0.01});
    optimizer.add_param_group_with_lr({embedding->weight, shift, temperature}, 0.02);
    return {std::move(optimizer), optim::ExponentialLR({.gamma = 0.9})};
  }

  static DataLoader<torch::Tensor> loader(std::int64_t samples, std::int64_t batch_size = 3) {
    return {torch::arange(samples) % 11, {.batch_size = batch_size, .shuffle = true}};
  }

  torch::nn::Embedding embedding = register_module("embedding", torch::nn::Embedding(11, 5));
  torch::Tensor shift = register_parameter("shift", torch::zeros({1, 5}));
  torch::Tensor temperature = register_parameter("temperature", torch::ones({}));
  torch::nn::ModuleList blocks = register_module("blocks", torch::nn::ModuleList());
  std::vector<std::size_t> order{0, 1, 2, 1};
  std::function<Optimization()> optimization;
  bool recomputes = false;
  bool weighs = false;
};

inline std::vector<double> all_values(const State& weights) {
  std::vector<double> all;
  for (const auto& [name, tensor] : weights.entries())
    std::ranges::copy(values(tensor.as<torch::Tensor>()), std::back_inserter(all));
  return all;
}

}  // namespace fulgur::test
