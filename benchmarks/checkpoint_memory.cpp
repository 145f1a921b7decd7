// Prints how much memory saving or resuming a 1 GB state needs beyond the state itself, and how long it takes.
// Usage: checkpoint_memory save|background|resume FILE

#include <chrono>
#include <fstream>
#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

/// A line of /proc/self/status, in GB.
double gigabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e9;
}

/// A third of a gigabyte of weights, and twice that of Adam's state.
struct Large : fulgur::Module<torch::Tensor> {
  Large() {
    for (int i = 0; i < 8; ++i) register_parameter(std::to_string(i), torch::randn({1'000'000'000 / 3 / 4 / 8}));
  }

  fulgur::Loss training_step(const torch::Tensor&, const fulgur::Step&) override {
    torch::Tensor loss = torch::zeros({});
    for (const torch::Tensor& parameter : parameters()) loss = loss + parameter.sum();
    return loss;
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: checkpoint_memory save|background|resume FILE");
  const std::string mode = argv[1];
  fulgur::seed_everything(0);
  Large model;
  fulgur::Trainer trainer({.enable_checkpointing = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .logger = false,
                           .max_steps = 1,
                           .save_in_background = mode == "background"});
  const fulgur::DataLoader data(torch::ones({1}), {});
  if (mode != "resume") trainer.fit(model, data);
  model.zero_grad();

  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const auto start = std::chrono::steady_clock::now();
  if (mode == "resume") {
    trainer.fit(model, data, {.ckpt_path = argv[2]});
  } else {
    trainer.save_checkpoint(model, argv[2]);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << mode << ": " << gigabytes("VmHWM:") - gigabytes("VmRSS:") << " GB above what stays, " << time.count()
            << " s\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
