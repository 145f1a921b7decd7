// A sharded run in the current folder, which resumes from "last" or FROM, and saves within.ckpt amid accumulation and
// end.ckpt at its end.
//
// - DEVICES=N and NODES=N give the ranks, and STRATEGY is ddp or hybrid if it isn't fsdp.
// - ROOT=FOLDER stands in for the current folder, and DIRPATH=FOLDER has the ranked checkpoints.
// - BACKGROUND=1 saves in the background.
// - WRONG is blocks, read, manual or units for a mistake of that kind.

#include <iostream>

#include "support/blocks.h"

namespace {

std::string setting(const char* name, const char* otherwise = "") {
  return std::getenv(name) ? std::getenv(name) : otherwise;
}

struct Subject : fulgur::test::Blocks {
  // The gradient of a bias before a batch norm is all rounding, which Adam would blow up.
  Subject() {
    for (const auto& block : *blocks) block->as<fulgur::test::Block>()->up->bias.set_requires_grad(false);
  }

  bool automatic_optimization() const override { return setting("WRONG") != "manual"; }

  void on_train_batch_end(fulgur::Context& context, const fulgur::Event&) override {
    if (!context.is_global_zero()) return;
    if (setting("WRONG") == "read") std::cout << wide.grad().sum().item<double>();
  }

  void on_train_batch_start(fulgur::Context& context, const fulgur::Event& event) override {
    if (context.current_epoch() == 1 && event.step.batch_idx == 2)
      context.request_collective_checkpoint({.path = context.options().default_root_dir / "within.ckpt"});
  }

  fulgur::Loss training_step(const torch::Tensor& tokens, const fulgur::Step& step) override {
    return Blocks::training_step(tokens, step).tensor() + (wide * tokens.sum()).sin().mean();
  }

  fulgur::Optimization configure_optimizers() override {
    return fulgur::optim::AdamW(parameters(), {.eps = 1e-3, .lr = 0.01});
  }

  torch::Tensor wide = register_parameter("wide", torch::randn({263, 251}));
};

}  // namespace

int main() try {
  using namespace fulgur;
  seed_everything(1);
  Subject model;
  Trainer trainer(test::on_test_device(
      {.accumulate_grad_batches = model.automatic_optimization() ? 2 : 1,
       .default_root_dir = setting("ROOT"),
       .deterministic = Deterministic::Warn,
       .devices = std::stoi(setting("DEVICES", "2")),
       .enable_model_summary = false,
       .enable_progress_bar = false,
       .max_epochs = 3,
       .num_nodes = std::stoi(setting("NODES", "1")),
       .num_threads = 1,
       .rank_timeout = std::chrono::seconds(60),
       .save_in_background = !setting("BACKGROUND").empty(),
       .sharding_strategy =
           setting("STRATEGY") == "hybrid" ? ShardingStrategy::HybridShard : ShardingStrategy::FullShard,
       .sharding_units = setting("WRONG") == "units" ? std::vector<std::string>{"block.*"} : std::vector<std::string>(),
       .strategy = setting("STRATEGY") == "ddp" ? Strategy::Ddp : Strategy::Fsdp}));
  if (setting("WRONG") == "blocks" && trainer.is_global_zero()) model.order = {2, 1, 0, 1};
  trainer.add<ModelCheckpoint>({.dirpath = setting("DIRPATH"), .monitor = "val", .save_last = true});
  trainer.add<WeightAveraging>({.decay = 0.5});
  trainer.fit(model, Subject::loader(72), Subject::loader(5, 1), {.ckpt_path = setting("FROM", "last")});
  trainer.save_checkpoint(model, trainer.options().default_root_dir / "end.ckpt");
  trainer.validate(model, Subject::loader(5, 1), {.ckpt_path = "best"});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
