// Streams that read the model, as a policy's rollouts do.
#include "support/counting.h"

namespace fulgur::test {
namespace {

/// Its samples are the model's weight. It ends after `length` of them.
struct Rollouts : Stream<torch::Tensor> {
  Rollouts(Counting& policy, std::int64_t samples) : model(&policy), length(samples) {}

  void start(const Epoch&) override { made = 0; }

  std::optional<torch::Tensor> next() override {
    if (made++ == length) return std::nullopt;
    return model->w.detach().cpu().clone();
  }

  State state_dict() const override {
    ++states_taken;
    return made;
  }

  void load_state_dict(const State& state) override { made = state.as<std::int64_t>(); }

  Counting* model;
  std::int64_t length;
  std::int64_t made = 0;
  mutable int states_taken = 0;
};

class OnPolicy : public InFolder {
 protected:
  struct Outcome {
    double weight;
    std::string said;
    int states_taken;
  };

  /// Two epochs of five samples. It saves after the batch numbered `saved_after`.
  Outcome fit(const DataLoaderOptions& options, int saved_after, const std::filesystem::path& from = {}) {
    Counting model;
    model.loss = [&](const torch::Tensor& batch, const Step&) {
      if (--saved_after == 0) model.context().request_checkpoint(root / "saved.ckpt");
      return -(model.w * (batch + 1)).sum();
    };
    const auto stream = std::make_shared<Rollouts>(model, 5);
    Trainer trainer(quiet({.max_epochs = 2}));
    const std::string said = stderr_of([&] { trainer.fit(model, DataLoader(stream, options), {.ckpt_path = from}); });
    return {model.value(), said, stream->states_taken};
  }
};

TEST_F(OnPolicy, ResumesExactlyAndTakesAStateOnlyForACheckpoint) {
  for (const bool read_ahead : {true, false}) {
    for (int batch = 1; batch < 10; ++batch) {
      const Outcome straight = fit({.read_ahead = read_ahead}, batch);
      EXPECT_EQ(straight.states_taken, 2);  // The second is for a save after the fit.
      const Outcome resumed = fit({.read_ahead = read_ahead}, 0, root / "saved.ckpt");
      EXPECT_EQ(resumed.weight, straight.weight) << batch;
      EXPECT_THAT(resumed.said, Not(HasSubstr("warning")));
    }
  }
}

TEST_F(OnPolicy, ReadingAheadCanBeTurnedOnAfterAnEpochsLastBatch) {
  fit({.read_ahead = false}, 5);
  // From 31, the second epoch's batches are each one step old.
  EXPECT_EQ(fit({}, 0, root / "saved.ckpt").weight, 31 + 32 + 32 + 64 + 96 + 160);
}

TEST_F(OnPolicy, WithoutReadingAheadEachBatchHasTheLatestWeights) {
  EXPECT_EQ(fit({.read_ahead = false}, 0).weight, 1023);
  EXPECT_ERROR("Leave num_workers at 0", DataLoader(Counter(1), {.num_workers = 1, .read_ahead = false}));
}

TEST_F(OnPolicy, ABatchThatCannotBeSavedIsReadAgainAndCompared) {
  using Batch = std::vector<torch::Tensor>;
  struct Listed : Module<Batch> {
    Loss training_step(const Batch& batch, const Step& step) override {
      if (step.batch_idx == 1) context().request_checkpoint(file);
      return -(policy->w * (batch[0] + 1)).sum();
    }
    Optimization configure_optimizers() override { return optim::SGD(parameters(), {.lr = 1}); }
    std::shared_ptr<Counting> policy = register_module("policy", std::make_shared<Counting>());
    std::filesystem::path file;
  };
  std::string said;
  for (const bool resumes : {false, true}) {
    Listed model;
    model.file = root / "saved.ckpt";
    const DataLoader loader(Rollouts(*model.policy, 5), {}, [](Batch samples) { return samples; });
    said = stderr_of(
        [&] { Trainer(quiet({.max_epochs = 1})).fit(model, loader, {.ckpt_path = resumes ? model.file : ""}); });
  }
  EXPECT_THAT(said, HasSubstr("gives another batch than it had read ahead"));
}

TEST_F(OnPolicy, AnEpochWhoseEndShowsLateIsLikeAnyOther) {
  const auto run = [&](std::int64_t samples, bool read_ahead) {
    Counting model;
    model.optimization = [&] {
      return Optimization(optim::SGD({model.w}, {.lr = 1}), optim::ExponentialLR({.gamma = 0.5}));
    };
    Trainer trainer(quiet({.accumulate_grad_batches = 2, .max_epochs = 3}));
    const auto logger = trainer.add<MemoryLogger>();
    trainer.fit(model, DataLoader(Counter(samples), {.read_ahead = read_ahead}), numbers_loader(1));
    return std::tuple(model.value(), trainer.global_step(), logger->series);
  };
  for (const std::int64_t samples : {3, 4}) EXPECT_EQ(run(samples, false), run(samples, true));
}

}  // namespace
}  // namespace fulgur::test
