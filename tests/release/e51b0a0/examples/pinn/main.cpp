// A physics-informed network solves a damped oscillator, u'' + 2 u' + 26 u = 0 with u(0) = 1 and u'(0) = -1, from the
// equation alone. Adam gets near the solution, and LBFGS finishes. Usage: pinn [PROCESSES]

#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

using torch::Tensor;
namespace nn = torch::nn;

struct Oscillator : fulgur::Module<Tensor> {
  /// This form meets the initial conditions whatever the network gives.
  Tensor forward(const Tensor& time) { return 1 - time + time.square() * network->forward(time); }

  static Tensor derivative(const Tensor& value, const Tensor& time) {
    return torch::autograd::grad({value.sum()}, {time}, {}, /*retain_graph=*/true, /*create_graph=*/true).front();
  }

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step& /*step*/) override {
    const Tensor time = batch.detach().requires_grad_();
    const Tensor position = forward(time);
    const Tensor speed = derivative(position, time);
    Tensor residual = (derivative(speed, time) + 2 * speed + 26 * position).square().mean();
    log("residual", residual, {.prog_bar = true, .sync_dist = true});
    return residual;
  }

  void test_step(const Tensor& time, const fulgur::Step& /*step*/) override {
    const Tensor exact = (-time).exp() * (5 * time).cos();
    log("error", (forward(time) - exact).abs().max(), {.reduce_fx = fulgur::Reduce::Max, .sync_dist = true});
  }

  fulgur::Optimization configure_optimizers() override {
    if (!is_near) return fulgur::optim::Adam(parameters(), {.lr = 0.01});
    const auto options = torch::optim::LBFGSOptions().line_search_fn("strong_wolfe");
    return fulgur::optim::Adapter(std::make_shared<torch::optim::LBFGS>(parameters(), options));
  }

  nn::Sequential network = register_module(
      "network", nn::Sequential(nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(), nn::Linear(32, 1)));
  bool is_near = false;
};

int main(int argc, char** argv) try {
  fulgur::seed_everything(42);
  const int processes = argc > 1 ? std::stoi(argv[1]) : 1;
  const auto times = [&](std::int64_t count) {
    return fulgur::DataLoader(torch::linspace(0, 1, count).unsqueeze(1), {.batch_size = count / processes});
  };
  Oscillator model;
  for (const auto& [optimizer, epochs] : {std::pair("Adam", 300), std::pair("LBFGS", 20)}) {
    fulgur::Trainer trainer({.accelerator = "cpu",
                             .devices = processes,
                             .enable_checkpointing = false,
                             .enable_progress_bar = false,
                             .logger = false,
                             .max_epochs = epochs,
                             .precision = fulgur::Precision::True64});
    trainer.fit(model, times(60));
    const double error = trainer.test(model, times(600), {.verbose = false}).front().at("error");
    if (trainer.is_global_zero()) std::cout << "The largest error after " << optimizer << " is " << error << '\n';
    model.is_near = true;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
