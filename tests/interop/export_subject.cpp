// Trains a small network and exports it. Usage: export_subject MODEL.pt RESULTS.pt

#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace nn = torch::nn;

struct Network : fulgur::Module<torch::Tensor> {
  torch::Tensor forward(const torch::Tensor& images) {
    return head(features->forward(images).view({images.size(0), -1}));
  }

  fulgur::Loss training_step(const torch::Tensor& images, const fulgur::Step&) override {
    return (forward(images) - 1).square().mean();
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }

  nn::Sequential features = register_module("features", nn::Sequential(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4),
                                                                       nn::ReLU(), nn::Dropout(0.3), nn::MaxPool2d(2)));
  nn::Linear head = register_module("head", nn::Linear(36, 10));
};

int main(int /*argc*/, char** argv) try {
  Network network;
  const torch::Tensor images = torch::randn({11, 1, 8, 8});
  fulgur::Trainer({.accelerator = "cpu", .max_epochs = 2}).fit(network, fulgur::DataLoader(images, {.batch_size = 4}));
  fulgur::export_torchscript(network, argv[1], images.narrow(0, 0, 3));

  network.eval();
  fulgur::save_file(
      fulgur::State::Dict{
          {"images", images}, {"outputs", network.forward(images).detach()}, {"weights", fulgur::state_dict(network)}},
      argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
