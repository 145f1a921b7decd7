// A run with every kind of state, which test_resume.py disturbs. It works in the current folder, resumes from "last",
// and writes how it ended to outcome.pt. The model and options belong to the fixtures in checkpoints/ too.
//
// - SIGNAL=S AT=N raises signal S in the Nth piece of work; in a batch, during the backward pass.
// - TWICE=1 raises it twice, ON=R on that rank rather than 0, and ONCE=1 only if no earlier start has.
// - PAUSE=M sleeps M milliseconds in each piece.
// - BACKGROUND=1 saves in the background.
// - DEVICES=N starts that many processes, and VIRTUAL=N has them carry that many ranks.
// - NODES=N makes it one of that many nodes, and NODE_TIMEOUT=S sets that option.
// - FROM=FILE resumes from that file, ROOT=FOLDER is the default_root_dir, and DIRPATH=FOLDER has the checkpoints.
//
// See faults.cpp for failing the file system.

#include <csignal>
#include <iostream>
#include <thread>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "faults.h"
#include "support/accelerator.h"

namespace {

namespace nn = torch::nn;
using fulgur::Context;
using fulgur::Event;
using fulgur::State;
using torch::Tensor;

struct Noisy : fulgur::Dataset<Tensor> {
  explicit Noisy(std::int64_t ranks) : count(20 * ranks - 1) {}
  std::int64_t size() const override { return count; }
  Tensor get(const fulgur::Draw& draw) const override {
    return (torch::arange(4) * draw.index).sin() + 0.1 * torch::rand({4}, draw.generator());
  }

  std::int64_t count;
};

struct Autoencoder : fulgur::Module<Tensor> {
  Tensor loss_on(const Tensor& batch) {
    return torch::mse_loss(decode(torch::dropout(norm(encode(batch)).tanh(), 0.3, is_training())), batch);
  }

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step&) override {
    const Tensor loss = loss_on(batch);
    log("loss", loss, {.on_epoch = true});
    log("joint_loss", loss, {.on_epoch = true, .sync_dist = true});
    score.update(batch.flatten() * loss.detach().sqrt(), batch.flatten());
    log("score", score, {.on_epoch = true, .on_step = false});
    return loss;
  }

  void validation_step(const Tensor& batch, const fulgur::Step&) override {
    log("val_loss", loss_on(batch), {.on_step = true});
    log("joint_val_loss", loss_on(batch + 0.1 * torch::rand_like(batch)), {.on_step = true, .sync_dist = true});
    log("wave", std::array{3, 2, 4, 1, 5, 6}.at(context().global_step() * 2 / 3 % 6));
  }

  fulgur::Optimization configure_optimizers() override {
    return {fulgur::optim::AdamW(parameters(), {.lr = 0.05}),
            fulgur::optim::CosineAnnealingLR({.T_max = 9}),
            {.interval = fulgur::Interval::Step}};
  }

  fulgur::metrics::R2 score;
  nn::Linear encode = register_module("encode", nn::Linear(nn::LinearOptions(4, 6).bias(false)));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(6));
  nn::Linear decode = register_module("decode", nn::Linear(6, 4));
};

void disturb(Context& context, const Event&) {
  static int pieces = 0;
  if (context.sanity_checking()) return;
  if (++pieces == 1) std::cout << "training\n" << std::flush;
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("PAUSE")));
  if (pieces != setting("AT") || context.global_rank() != setting("ON")) return;
  if (setting("ONCE") != 0 && !std::filesystem::create_directory("disturbed")) return;
  for (int i = 0; i <= setting("TWICE"); ++i) std::raise(setting("SIGNAL"));
}

State outcome(fulgur::Trainer& trainer, Autoencoder& model, const fulgur::ModelCheckpoint& saver,
              const fulgur::EarlyStopping& stopper) {
  trainer.save_checkpoint(model, trainer.options().default_root_dir / "end.ckpt");
  if (!trainer.is_global_zero()) return {};
  const State end = fulgur::load_file("end.ckpt");
  State::Dict top;
  for (const auto& [path, score] : saver.best_k_models())
    top.emplace_back(std::filesystem::path(path).filename().string(), score);
  return State::Dict{{"weights", end.at("state_dict")},
                     {"optimizer", end.at("optimizer_states")},
                     {"metrics", State::of(trainer.callback_metrics())},
                     {"stopper", stopper.state_dict()},
                     {"top", top}};
}

}  // namespace

int main() try {
  fulgur::seed_everything(7);
  torch::set_num_threads(1);
  Autoencoder model;
  const auto virtual_ranks = setting("VIRTUAL") > 0 ? std::optional<std::int64_t>(setting("VIRTUAL")) : std::nullopt;
  fulgur::Trainer trainer({.accelerator = fulgur::test::test_accelerator(),
                           .accumulate_grad_batches = 2,
                           .audit = virtual_ranks.has_value(),
                           .default_root_dir = std::getenv("ROOT") ? std::getenv("ROOT") : "",
                           .devices = setting("DEVICES") == 0 ? -1 : setting("DEVICES"),
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .gradient_clip_val = 0.5,
                           .log_every_n_steps = 1,
                           .max_epochs = 3,
                           .node_timeout = setting("NODE_TIMEOUT") == 0 ? fulgur::TrainerOptions().node_timeout
                                                                        : std::chrono::seconds(setting("NODE_TIMEOUT")),
                           .num_nodes = std::max(setting("NODES"), 1),
                           .save_in_background = setting("BACKGROUND") != 0,
                           .val_check_interval = 2,
                           .virtual_ranks = virtual_ranks});
  const auto stopper = trainer.add<fulgur::EarlyStopping>({.monitor = "wave", .patience = 9});
  const char* dirpath = std::getenv("DIRPATH");
  const auto saver = trainer.add<fulgur::ModelCheckpoint>(
      {.dirpath = dirpath ? dirpath : "", .monitor = "val_loss", .save_last = true, .save_top_k = 2});
  const auto arm_faults = [](const Context& context, const Event&) { watch_file_system(context.global_step() == 4); };
  trainer.add<fulgur::LambdaCallback>({.on_after_backward = disturb,
                                       .on_train_batch_start = [](Context&, const Event&) { watch_file_system(false); },
                                       .on_train_epoch_end = disturb,
                                       .on_train_epoch_start = disturb,
                                       .on_validation_epoch_end = disturb});
  trainer.add<fulgur::LambdaCallback>({.on_validation_end = arm_faults});
  trainer.add<fulgur::LearningRateMonitor>();

  const char* from = std::getenv("FROM");
  trainer.fit(model,
              fulgur::DataLoader(Noisy(virtual_ranks.value_or(trainer.world_size())),
                                 {.batch_size = 4, .num_workers = 2, .shuffle = true}),
              fulgur::DataLoader(Noisy(1), {.batch_size = 10}), {.ckpt_path = from ? from : "last"});
  const State result = outcome(trainer, model, *saver, *stopper);
  if (trainer.is_global_zero()) fulgur::save_file(result, "outcome.pt");
} catch (const fulgur::Interrupted& interruption) {
  std::cerr << interruption.what() << '\n';
  return interruption.exit_code();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
