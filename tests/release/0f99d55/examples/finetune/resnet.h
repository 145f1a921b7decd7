#pragma once

#include <torch/torch.h>

// ResNet-18, under the names that timm and torchvision give its parts.

inline torch::nn::Conv2d convolution(int in, int out, int size, int stride) {
  return {std::make_shared<torch::nn::Conv2dImpl>(
      torch::nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false))};
}

struct Residual : torch::nn::Module {
  Residual(int in, int out)
      : conv1(register_module("conv1", convolution(in, out, 3, out / in))),
        bn1(register_module("bn1", torch::nn::BatchNorm2d(out))),
        conv2(register_module("conv2", convolution(out, out, 3, 1))),
        bn2(register_module("bn2", torch::nn::BatchNorm2d(out))) {
    if (in != out)
      downsample =
          register_module("downsample", torch::nn::Sequential(convolution(in, out, 1, 2), torch::nn::BatchNorm2d(out)));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return (bn2(conv2(bn1(conv1(x)).relu())) + (downsample ? downsample->forward(x) : x)).relu();
  }

  torch::nn::Conv2d conv1;
  torch::nn::BatchNorm2d bn1;
  torch::nn::Conv2d conv2;
  torch::nn::BatchNorm2d bn2;
  torch::nn::Sequential downsample = nullptr;
};

struct ResNet18 : torch::nn::Module {
  ResNet18() {
    for (int in = 64, out = 64; out <= 512; in = std::exchange(out, 2 * out)) {
      const torch::nn::Sequential stage(std::make_shared<Residual>(in, out), std::make_shared<Residual>(out, out));
      stages.emplace_back(register_module("layer" + std::to_string(stages.size() + 1), stage));
    }
  }

  torch::Tensor features(const torch::Tensor& images) {
    torch::Tensor x = torch::max_pool2d(bn1(conv1(images)).relu(), 3, 2, 1);
    for (torch::nn::Sequential& stage : stages) x = stage->forward(x);
    return x.mean({2, 3});
  }

  /// Of ImageNet's 1000 classes.
  torch::Tensor logits(const torch::Tensor& images) { return fc(features(images)); }

  torch::nn::Conv2d conv1 = register_module("conv1", convolution(3, 64, 7, 2));
  torch::nn::BatchNorm2d bn1 = register_module("bn1", torch::nn::BatchNorm2d(64));
  std::vector<torch::nn::Sequential> stages;
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(512, 1000));
};
