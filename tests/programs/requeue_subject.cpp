// A solver that SIGUSR1 stops, and whose last rank then takes its time to write a restart file.
// Usage: requeue_subject RANKS catch|static|fail|uncaught

#include <csignal>
#include <fstream>
#include <thread>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

struct Model : fulgur::Module<torch::Tensor> {
  fulgur::Loss training_step(const torch::Tensor& batch, const fulgur::Step&) override { return layer(batch).sum(); }
  fulgur::Optimization configure_optimizers() override { return fulgur::optim::SGD(parameters()); }

  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(1, 1));
};

struct RestartFile {
  ~RestartFile() {
    if (!is_due) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    std::ofstream("restart") << "whole";
  }

  bool is_due = false;
};

RestartFile after_main;

}  // namespace

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape): that is one of the endings
  const std::string ending = argv[2];
  RestartFile in_main;
  Model model;
  fulgur::Trainer trainer({.accelerator = "cpu", .devices = std::stoi(argv[1])});
  (ending == "static" ? after_main : in_main).is_due = trainer.global_rank() == trainer.world_size() - 1;
  auto training = trainer.start(model, {.ckpt_path = "last"});
  std::raise(SIGUSR1);
  try {
    training.step(torch::ones({1, 1}));
  } catch (const fulgur::Interrupted& interruption) {
    if (ending == "uncaught") throw;
    return ending == "fail" ? 1 : interruption.exit_code();
  }
}
