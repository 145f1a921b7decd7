#pragma once

// The models and data that step_time measures. peers.py has the same in Python.

#include <stdexcept>
#include <string>

#include <torch/torch.h>

#include "../examples/finetune/resnet.h"

namespace bench {

namespace nn = torch::nn;
using torch::Tensor;

struct Rows {
  Tensor input;
  Tensor label;
};

struct Workload {
  nn::Sequential network;
  Rows rows;
  std::int64_t batch_size = 0;

  std::int64_t steps() const { return rows.input.size(0) / batch_size; }
};

/// Two blocks of width 64 with four heads, over 32 tokens of 256 kinds.
struct Transformer : nn::Module {
  Transformer() {
    for (int i = 0; i < 2; ++i) {
      parts->extend(nn::ModuleList(nn::LayerNorm(nn::LayerNormOptions({64})), nn::Linear(64, 192), nn::Linear(64, 64),
                                   nn::LayerNorm(nn::LayerNormOptions({64})), nn::Linear(64, 256), nn::Linear(256, 64))
                        ->children());
    }
  }

  Tensor forward(const Tensor& tokens) {
    Tensor x = embedding(tokens) + positions;
    for (std::size_t block = 0; block < parts->size(); block += 6) {
      const auto norm = [&](std::size_t i) { return parts[block + i]->as<nn::LayerNorm>()->forward(x); };
      const auto linear = [&](std::size_t i, const Tensor& in) {
        return parts[block + i]->as<nn::Linear>()->forward(in);
      };
      const std::vector<Tensor> qkv = linear(1, norm(0)).view({-1, 32, 3, 4, 16}).permute({2, 0, 3, 1, 4}).unbind();
      const Tensor attended = torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
      x = x + linear(2, attended.transpose(1, 2).flatten(2));
      x = x + linear(5, torch::gelu(linear(4, norm(3))));
    }
    return head(x);
  }

  nn::Embedding embedding = register_module("embedding", nn::Embedding(256, 64));
  Tensor positions = register_parameter("positions", torch::zeros({32, 64}));
  nn::ModuleList parts = register_module("parts", nn::ModuleList());
  nn::Linear head = register_module("head", nn::Linear(64, 256));
};

struct ResNet : ResNet18 {
  Tensor forward(const Tensor& images) { return logits(images); }
};

inline Workload make_workload(const std::string& name) {
  torch::manual_seed(0);
  const auto classes = [](std::int64_t count) { return torch::randint(10, {count}, torch::kLong); };
  if (name == "tiny")
    return {nn::Sequential(nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, 10)),
            {torch::randn({32'000, 64}), classes(32'000)},
            32};
  if (name == "mlp")
    return {nn::Sequential(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 10)),
            {torch::randn({25'600, 784}), classes(25'600)},
            64};
  if (name == "cnn") {
    const auto conv = [](int in, int out) { return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)); };
    return {nn::Sequential(conv(1, 16), nn::ReLU(), nn::MaxPool2d(2), conv(16, 32), nn::ReLU(), nn::MaxPool2d(2),
                           nn::Flatten(), nn::Linear(32 * 7 * 7, 10)),
            {torch::randn({3'200, 1, 28, 28}), classes(3'200)},
            64};
  }
  if (name == "resnet")
    return {nn::Sequential(std::make_shared<ResNet>()), {torch::randn({480, 3, 64, 64}), classes(480)}, 16};
  if (name != "gpt") throw std::runtime_error("The workloads are tiny, mlp, cnn, gpt and resnet.");
  const auto tokens = [] { return torch::randint(256, {1'600, 32}, torch::kLong); };
  return {nn::Sequential(std::make_shared<Transformer>()), {tokens(), tokens()}, 16};
}

inline Tensor loss_of(nn::Sequential& network, const Tensor& input, const Tensor& label) {
  const Tensor logits = network->forward(input);
  return logits.dim() == 2 ? nn::functional::cross_entropy(logits, label)
                           : nn::functional::cross_entropy(logits.flatten(0, 1), label.flatten());
}

}  // namespace bench
