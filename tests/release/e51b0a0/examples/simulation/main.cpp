// A heat solver owns the main loop, and trains a surrogate of itself on its own memory as it goes.
// Usage: simulation [PROCESSES [STEPS]]. Stop it with Ctrl-C, and the same command goes on.

#include <iostream>
#include <vector>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

using torch::Tensor;

/// Heat on a ring, which gets a hot spot every few steps.
class Solver : public fulgur::Stateful {
 public:
  explicit Solver(std::int64_t rank) : rank_(rank) {}

  void advance() {
    std::swap(before, after);
    if (time_++ % 4 == 0) before[(time_ * 37 + rank_ * 101) % cells] += 8;
    for (int i = 0; i < cells; ++i)
      after[i] = 0.48F * before[i] + 0.25F * (before[(i + 1) % cells] + before[(i + cells - 1) % cells]);
  }

  fulgur::State state_dict() const override { return fulgur::State::of(std::pair(time_, after)); }
  void load_state_dict(const fulgur::State& state) override {
    std::tie(time_, after) = state.as<std::pair<std::int64_t, std::vector<float>>>();
  }

  static constexpr int cells = 256;
  std::vector<float> before = std::vector<float>(cells);
  std::vector<float> after = before;

 private:
  std::int64_t rank_;
  std::int64_t time_ = 0;
};

struct Transition {
  Tensor before;
  Tensor after;
};

struct Surrogate : fulgur::Module<Transition> {
  fulgur::Loss training_step(const Transition& batch, const fulgur::Step& /*step*/) override {
    auto loss = torch::mse_loss(stencil(batch.before), batch.after);
    log("loss", loss, {.prog_bar = true, .sync_dist = true});
    return loss;
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters(), {.lr = 0.01}); }

  torch::nn::Conv1d stencil = register_module(
      "stencil",
      torch::nn::Conv1d(torch::nn::Conv1dOptions(1, 1, 3).padding(1).padding_mode(torch::kCircular).bias(false)));
};

int main(int argc, char** argv) try {
  fulgur::seed_everything(42);
  Surrogate model;
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .default_root_dir = "simulation_run",
                           .devices = argc > 1 ? std::stoi(argv[1]) : 1,
                           .limit_train_batches = 500,
                           .max_steps = argc > 2 ? std::stoi(argv[2]) : 2000});
  Solver solver(trainer.global_rank());
  const auto view = [](std::vector<float>& field) { return torch::from_blob(field.data(), {1, 1, Solver::cells}); };

  auto training = trainer.start(model, {.ckpt_path = "last", .source = &solver});
  while (!training.done()) {
    solver.advance();
    training.step({view(solver.before), view(solver.after)});
  }
  training.finish();

  if (!trainer.is_global_zero()) return 0;
  std::cout << "The solver's stencil is 0.25 0.48 0.25, and the surrogate's";
  for (const Tensor& weight : model.stencil->weight.flatten().unbind()) std::cout << ' ' << weight.item<float>();
  std::cout << '\n';
} catch (const fulgur::Interrupted& interruption) {
  std::cerr << interruption.what() << '\n';
  return interruption.exit_code();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
