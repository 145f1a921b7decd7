// Writes the untrained surrogate of the heat solvers. docs/guide/02-fit.md shows how to do it in Python.

#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("name the file to write, as in: heat_model heat.pt");
  namespace nn = torch::nn;
  fulgur::seed_everything(0);
  nn::Sequential model(nn::Linear(9, 32), nn::Tanh(), nn::Linear(32, 1));
  fulgur::export_torchscript(*model, argv[1], torch::randn({4, 9}));
} catch (const std::exception& error) {
  std::cerr << "heat_model: " << error.what() << '\n';
  return 1;
}
