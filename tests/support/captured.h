// A model for comparing a captured run with an ordinary one.
#pragma once

#include "support/counting.h"

namespace fulgur::test {

struct Labelled {
  torch::Tensor input;
  torch::Tensor label;
};

/// Has dropout, batch norm, a schedule and logged values. `change` may do anything more with the loss.
struct Replayed : Module<Labelled> {
  using Module::context;
  using Module::log;

  Loss training_step(const Labelled& batch, const Step& step) override {
    ++calls;
    const torch::Tensor logits = layers->forward(batch.input);
    const torch::Tensor loss = torch::nn::functional::cross_entropy(logits, batch.label);
    accuracy.update(logits, batch.label);
    log("loss", loss, {.on_epoch = true, .sync_dist = true});
    log("accuracy", accuracy, {.on_epoch = true});
    log("rows", batch.input.size(0));
    return change ? change(loss, batch, step) : loss;
  }

  void validation_step(const Labelled& batch, const Step&) override { log("val", layers->forward(batch.input).mean()); }

  Optimization configure_optimizers() override {
    return {optim::AdamW(parameters()), optim::ExponentialLR({.gamma = 0.99}), {.interval = interval}};
  }

  static DataLoader<Labelled> loader(std::int64_t batches) {
    const torch::Tensor input = numbers((4 * batches - 1) * 6).sin().view({-1, 6});
    return {Labelled{input, (input.sum(1) > 0).to(torch::kLong)}, {.batch_size = 4, .shuffle = true}};
  }

  torch::nn::Sequential layers = register_module(
      "layers", torch::nn::Sequential(torch::nn::Linear(6, 8), torch::nn::BatchNorm1d(8), torch::nn::ReLU(),
                                      torch::nn::Dropout(0.25), torch::nn::Linear(8, 2)));
  torch::Tensor factor = register_buffer("factor", torch::ones({}));
  metrics::Accuracy accuracy;
  Interval interval = Interval::Step;
  std::function<Loss(const torch::Tensor&, const Labelled&, const Step&)> change;
  int calls = 0;
};

struct CapturedRun {
  std::vector<std::vector<double>> state;
  decltype(MemoryLogger::series) logged;
  int calls = 0;
  std::string said;
};

using Arrange = std::function<void(Replayed&, Trainer&)>;

/// Two epochs of 30 batches for each rank, of which the last is short.
inline CapturedRun fit_replayed(TrainerOptions options, const Arrange& arrange = {}) {
  seed_everything(1);
  options.log_every_n_steps = 7;
  options.max_epochs = options.max_epochs.value_or(2);
  Replayed model;
  Trainer trainer(quiet(options));
  const auto logger = std::make_shared<MemoryLogger>();
  trainer.add(logger);
  if (arrange) arrange(model, trainer);
  const std::int64_t ranks = options.virtual_ranks.value_or(trainer.world_size());
  CapturedRun run;
  run.said = stderr_of([&] { trainer.fit(model, Replayed::loader(30 * ranks), Replayed::loader(2)); });
  const State state = state_dict(model);
  for (const auto& [name, tensor] : state.entries()) run.state.push_back(values(tensor.as<torch::Tensor>()));
  run.logged = logger->series;
  run.calls = model.calls;
  return run;
}

/// Returns the captured run, whose `calls` are then the share in percent of the batches that ran for real.
inline CapturedRun expect_same_bits(TrainerOptions options, const Arrange& arrange = {}) {
  options.deterministic = Deterministic::Warn;
  const CapturedRun plain = fit_replayed(options, arrange);
  options.capture = true;
  CapturedRun captured = fit_replayed(options, arrange);
  EXPECT_TRUE(captured.state == plain.state);
  EXPECT_TRUE(captured.logged == plain.logged);
  captured.calls = 100 * captured.calls / plain.calls;
  return captured;
}

inline void expect_replayed(const TrainerOptions& options, const Arrange& arrange = {}) {
  const CapturedRun run = expect_same_bits(options, arrange);
  EXPECT_THAT(run.said, Not(HasSubstr("run as usual")));
  EXPECT_LT(run.calls, 50);
}

}  // namespace fulgur::test
