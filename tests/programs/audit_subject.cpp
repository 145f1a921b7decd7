// An audited run with a planted cause of differences, for test_diff.py.
// Usage: audit_subject FOLDER none|data|threads|gradient|random|lr [STEP_WHOSE_OPS_TO_RECORD]

#include <iostream>
#include <random>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

using torch::Tensor;

struct Signals : fulgur::Dataset<Tensor> {
  explicit Signals(bool is_unseeded) : unseeded(is_unseeded) {}

  std::int64_t size() const override { return 24; }
  Tensor get(const fulgur::Draw& draw) const override {
    const double offset = unseeded && draw.epoch > 0 ? 1 + std::random_device()() / 4e9 : 0;
    return torch::randn({50'000, 2}, draw.generator()) + offset;
  }

  bool unseeded;
};

/// Passes its input on, and multiplies the gradient.
struct Nudge : torch::autograd::Function<Nudge> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& input, double factor) {
    context->saved_data["factor"] = factor;
    return input.clone();
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, std::vector<Tensor> gradients) {
    return {gradients[0] * context->saved_data["factor"].toDouble(), Tensor()};
  }
};

struct Model : fulgur::Module<Tensor> {
  explicit Model(std::string planted) : cause(std::move(planted)) {}

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step&) override {
    const bool nudged = cause == "gradient" && context().global_step() >= 17;
    // Threads share out a sum this long, and so change its order.
    const Tensor loss = (batch.sum() * scale + Nudge::apply(shift, nudged ? 1.0001 : 1)).square().sum();
    log("loss", loss);
    return loss;
  }

  void on_train_batch_end(fulgur::Context& context, const fulgur::Event&) override {
    if (cause == "random" && context.global_step() == 5) torch::rand({1});
    if (cause == "lr" && context.global_step() == 9) context.optimizer().set_lr(0, 0.5);
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }

  std::string cause;
  Tensor scale = register_parameter("scale", torch::rand({3}));
  Tensor shift = register_parameter("shift", torch::rand({3}));
};

}  // namespace

int main(int argc, char** argv) try {
  fulgur::seed_everything(0);
  Model model(argv[2]);
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .audit = true,
                           .audit_step = argc > 3 ? std::optional(std::stoll(argv[3])) : std::nullopt,
                           .default_root_dir = argv[1],
                           .log_every_n_steps = 1,
                           .max_epochs = 2,
                           .num_threads = model.cause == "threads" ? 2 : 1});
  trainer.fit(model, fulgur::DataLoader(Signals(model.cause == "data"), {.batch_size = 2, .shuffle = true}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
