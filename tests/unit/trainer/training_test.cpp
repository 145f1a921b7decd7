#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// Writes each batch into the same memory.
struct Solver : Stateful {
  Tensor next() {
    value = static_cast<float>(count++ % 4);
    return torch::from_blob(&value, {1, 1});
  }
  State state_dict() const override { return count; }
  void load_state_dict(const State& state) override { count = state.as<int>(); }

  float value = 0;
  int count = 0;
};

struct Outcome {
  std::vector<std::string> hooks;
  std::map<std::string, std::vector<std::pair<std::int64_t, double>>> series;
  std::vector<double> weights;

  bool operator==(const Outcome&) const = default;
};

Outcome observe(const TrainerOptions& options, const std::function<void(Trainer&, Probe&)>& train) {
  seed_everything(0);
  Outcome outcome;
  Probe model;
  model.in_training = [&](const Tensor& batch, const Step&) {
    model.log("noise", batch + torch::rand({}), {.on_epoch = true});
  };
  LambdaCallbackOptions hooks;
  boost::pfr::for_each_field(hooks, [&](HookFunction& hook, std::size_t index) {
    hook = [&, index](const Context& context, const Event&) {
      outcome.hooks.push_back(c10::str(index, ' ', context.global_step()));
    };
  });
  Trainer trainer(quiet(options));
  trainer.add<LambdaCallback>(hooks);
  const auto logger = trainer.add<MemoryLogger>();
  train(trainer, model);
  outcome.series = logger->series;
  outcome.weights = values(model.layer->weight);
  return outcome;
}

TEST(Training, DoesWhatFitDoesWithoutCopyingABatch) {
  const TrainerOptions options{.accumulate_grad_batches = 3,
                               .limit_train_batches = 4,
                               .log_every_n_steps = 1,
                               .max_epochs = 2,
                               .val_check_interval = 2};
  const Outcome stepped = observe(options, [](Trainer& trainer, Probe& model) {
    Solver solver;
    trainer.add<LambdaCallback>({.on_after_backward = [&](Context& context, const Event& event) {
      EXPECT_EQ(event.batch.as<Tensor>().data_ptr() == &solver.value, context.device().is_cpu());
    }});
    auto training = trainer.start(model, numbers_loader(2));
    while (!training.done()) training.step(solver.next());
    EXPECT_ERROR("after the end", training.step(solver.next()));
    training.finish();
  });
  EXPECT_EQ(stepped, observe(options, [](Trainer& trainer, Probe& model) {
              trainer.fit(model, numbers_loader(4), numbers_loader(2));
            }));
}

TEST(Training, ThatTheCallerEndsResumesWithItsSource) {
  const Scratch scratch;
  const auto until = [&](int batches, const std::filesystem::path& from) {
    return observe({}, [&](Trainer& trainer, Probe& model) {
      Solver solver;
      auto training = trainer.start(model, {.ckpt_path = from, .source = &solver});
      while (solver.count < batches) training.step(solver.next());
      training.finish();
      trainer.save_checkpoint(model, scratch / "end.ckpt");
    });
  };
  const Outcome straight = until(9, {});
  until(5, {});
  const Outcome resumed = until(9, scratch / "end.ckpt");
  EXPECT_EQ(resumed.weights, straight.weights);
  EXPECT_EQ(resumed.series.at("noise_epoch"), straight.series.at("noise_epoch"));
}

TEST(Training, ThatThrowsOrIsDroppedHasFailedAndFreesTheTrainer) {
  Probe model;
  Trainer trainer(quiet());
  const auto logger = trainer.add<MemoryLogger>();
  EXPECT_THAT(stderr_of([&] {
                const auto dropped = trainer.start(model);
                EXPECT_ERROR("before its Training has finished", trainer.fit(model, numbers_loader(1)));
              }),
              HasSubstr("without finish()"));
  auto training = trainer.start(model);
  EXPECT_THROW(training.step(torch::ones({1, 7})), c10::Error);
  EXPECT_TRUE(training.done());
  trainer.start(model).finish();
  EXPECT_THAT(logger->endings, ElementsAre(Status::Failed, Status::Failed, Status::Success));
}

}  // namespace
}  // namespace fulgur::test
