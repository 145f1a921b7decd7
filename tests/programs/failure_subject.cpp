// A job of three ranks that goes wrong. Usage: failure_subject HOW RANK
// Each rank prints "pid RANK PID" as it starts to train, and "unwound RANK" if its on_exception hook runs.

#include <csignal>
#include <iostream>
#include <thread>
#include <unistd.h>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "support/accelerator.h"

namespace {

using fulgur::Context;
using fulgur::Event;
using torch::Tensor;

void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

struct Faulty : fulgur::Module<Tensor> {
  Faulty(std::string way, bool is_culprit) : how(std::move(way)), culprit(is_culprit) {
    if (how == "unused") register_parameter("spare", torch::ones({1}));
    if (how == "throw_with_norms") norm = register_module("norm", torch::nn::BatchNorm1d(1));
  }

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step& step) override {
    const bool now = step.batch_idx == 3;
    if (now && culprit && how.starts_with("throw")) throw std::runtime_error("the simulator broke");
    if (now && culprit && how.starts_with("kill")) std::raise(SIGKILL);
    if (now && (culprit ? how == "hang" || how == "wait" : how.ends_with("_while_busy")))
      std::this_thread::sleep_for(std::chrono::hours(1));
    if (how == "slow") std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const bool differs = culprit && how == "reduce_fx";
    log("score", 1,
        {.on_epoch = true, .reduce_fx = differs ? fulgur::Reduce::Max : fulgur::Reduce::Sum, .sync_dist = true});
    return layer(how == "throw_with_norms" ? norm(batch.expand({2, 1})) : batch).sum();
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::SGD(parameters()); }
  void on_train_start(Context& context, const Event&) override {
    say(c10::str("pid ", context.global_rank(), ' ', ::getpid()));
  }
  void on_exception(Context& context, const Event&) override { say(c10::str("unwound ", context.global_rank())); }

  std::string how;
  bool culprit;
  torch::nn::BatchNorm1d norm = nullptr;
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(1, culprit&& how == "model" ? 2 : 1));
};

}  // namespace

int main(int /*argc*/, char** argv) try {
  fulgur::seed_everything(0);
  const std::string how = argv[1];
  fulgur::Trainer trainer({.accelerator = fulgur::test::test_accelerator(),
                           .devices = 3,
                           .enable_model_summary = false,
                           .max_epochs = 1,
                           .rank_timeout = std::chrono::seconds(how == "hang" ? 6 : 600),
                           .sync_batchnorm = how == "throw_with_norms"});
  const bool culprit = trainer.global_rank() == std::stoi(argv[2]);
  if (culprit && how == "absent") return 0;
  if (how == "throw_and_save") trainer.add<fulgur::OnExceptionCheckpoint>({.dirpath = ".", .every_n_train_steps = 2});
  Faulty model(how, culprit);
  trainer.fit(model, fulgur::DataLoader(torch::ones({30, 1}), {}));
  if (culprit && how == "late") return 7;
  if (!culprit && how == "leave") trainer.group().barrier();
} catch (const std::exception& error) {
  std::cerr << c10::str("caught: ", error.what(), '\n');
  return 0;  // The job must fail all the same.
}
