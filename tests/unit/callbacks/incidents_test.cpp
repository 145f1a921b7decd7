// Loss spikes, exceptions, and the files of predictions.

#include <csignal>
#include <thread>

#include "support/backbone.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;
using torch::Tensor;

/// Has the given loss in each batch.
struct Scripted : Probe {
  explicit Scripted(std::vector<double> list) : losses(std::move(list)) {}
  Loss training_step(const Tensor& batch, const Step& step) override {
    return loss_on(batch) * 0 + losses.at(step.batch_idx);
  }

  std::vector<double> losses;
};

class Incidents : public ::testing::Test {
 protected:
  /// The batch that is reported. A checkpoint is asked for after every third.
  std::optional<std::int64_t> spike_in(const std::vector<double>& losses, const SpikeDetectionOptions& options,
                                       const fs::path& from = {}) {
    Scripted model(losses);
    Trainer trainer(quiet({.default_root_dir = root.path(), .max_epochs = 1}));
    trainer.add<SpikeDetection>(options);
    trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context& context, const Event&) {
      if (context.global_step() % 3 == 0) context.request_checkpoint(root / c10::str(context.global_step(), ".ckpt"));
    }});
    try {
      trainer.fit(model, numbers_loader(std::ssize(losses)), {.ckpt_path = from});
      return std::nullopt;
    } catch (const TrainingSpike& spike) {
      return spike.batch_idx();
    }
  }

  Scratch root;
};

TEST_F(Incidents, ASpikeIsWorseThanTheLastLossAndFarFromTheMean) {
  EXPECT_EQ(spike_in({1, 1, 2.9, 1}, {}), std::nullopt);
  EXPECT_EQ(spike_in({1, 1, 3, 1}, {}), 2);
  EXPECT_EQ(read_file(root / "skip_batches.json"), "[1,2]\n");
  EXPECT_EQ(spike_in({1, 1, 3, 1}, {.atol = 2.5}), std::nullopt);
  EXPECT_EQ(spike_in({1, 1, 30, 29}, {.rtol = 1, .warmup = 3}), std::nullopt);
  EXPECT_EQ(spike_in({9, 1, 1, 3}, {}), std::nullopt);
  EXPECT_EQ(spike_in({9, 1, 1, 3}, {.window = 2}), 3);
  EXPECT_EQ(spike_in({1, 9, -20}, {.mode = Mode::Max}), 2);
  EXPECT_EQ(spike_in({NAN, 1}, {}), 0);
  EXPECT_EQ(spike_in({1, NAN, 1, 3}, {.finite_only = false}), 3);
  EXPECT_EQ(spike_in({1, 1e9, INFINITY}, {.rtol = INFINITY}), 2);
}

TEST_F(Incidents, ALateLookKeepsASpikeOutOfCheckpointsAndItsWindowResumes) {
  const std::vector<double> losses{1, 1, 1, 3, 1, 1, 1};
  EXPECT_EQ(spike_in(losses, {.check_every_n_batches = 100}), 3);
  EXPECT_FALSE(fs::exists(root / "6.ckpt"));
  EXPECT_EQ(spike_in(losses, {.check_every_n_batches = 100}, root / "3.ckpt"), 3);
}

TEST_F(Incidents, AfterAnExceptionLastResumesExactly) {
  const auto run = [&](const fs::path& folder, const fs::path& dirpath, std::int64_t failing_step) {
    seed_everything(1);
    Backboned model;
    TrainerOptions options = quiet({.accumulate_grad_batches = 2, .default_root_dir = folder, .max_epochs = 3});
    options.logger = true;
    Trainer trainer(options);
    trainer.add<OnExceptionCheckpoint>({.dirpath = dirpath, .every_n_train_steps = 2});
    trainer.add<WeightAveraging>({.decay = 0.5});
    std::int64_t first_step = -1;
    trainer.add<LambdaCallback>({.on_before_optimizer_step = [&](Context& context, const Event&) {
      if (first_step < 0) first_step = context.global_step();
      if (context.global_step() == failing_step) throw Error("broken");
    }});
    trainer.fit(model, waves(20), {.ckpt_path = "last"});
    return std::pair(contents(model), first_step);
  };
  const std::vector<double> straight = run(root / "straight", {}, -1).first;
  for (const auto& [failing, copied] : {std::pair(1, 0), std::pair(3, 3), std::pair(5, 4)}) {
    const fs::path folder = root / std::to_string(failing);
    const fs::path dirpath = failing == 5 ? folder / "elsewhere" : "";
    const std::int64_t step = failing;
    EXPECT_ERROR("broken", run(folder, dirpath, step));
    EXPECT_EQ(run(folder, dirpath, -1), std::pair(straight, std::int64_t{copied}));
  }
}

TEST_F(Incidents, ASignalSavesOnlyItsOwnCheckpoint) {
  Probe model;
  model.in_training = [](auto&&...) { std::raise(SIGTERM); };
  Trainer trainer(quiet({.default_root_dir = root.path(), .max_epochs = 1}));
  trainer.add<OnExceptionCheckpoint>();
  EXPECT_THROW(trainer.fit(model, numbers_loader(3)), Interrupted);
  EXPECT_TRUE(fs::exists(root / "checkpoints/interrupted.ckpt"));
  EXPECT_FALSE(fs::exists(root / "checkpoints/on_exception.ckpt"));
}

TEST_F(Incidents, PredictionsInADirpathReplaceThoseOfAnEarlierCall) {
  Probe model;
  const auto predict = [&](WriteInterval interval) {
    Trainer trainer(quiet({.default_root_dir = root.path()}));
    trainer.add<PredictionWriter>({.dirpath = root / "predictions", .write_interval = interval});
    trainer.predict(model, {numbers_loader(3, 2), numbers_loader(1)}, {.return_predictions = false});
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(root / "predictions")) names.insert(entry.path().filename());
    return names;
  };
  write_file(root / "predictions/predictions-mine.pt", "");
  EXPECT_THAT(predict(WriteInterval::Batch), ElementsAre("predictions-0-000000.pt", "predictions-0-000001.pt",
                                                         "predictions-1-000000.pt", "predictions-mine.pt"));
  EXPECT_THAT(values(load_file(root / "predictions/predictions-0-000001.pt").items().at(0).as<Tensor>()),
              ElementsAre(4));
  EXPECT_THAT(predict(WriteInterval::Epoch),
              ElementsAre("predictions-0.pt", "predictions-1.pt", "predictions-mine.pt"));
  EXPECT_THAT(values(load_file(root / "predictions/predictions-0.pt").items().at(0).items().at(0).as<Tensor>()),
              ElementsAre(0, 2));
}

TEST_F(Incidents, PredictionsThatAreNotTensorsNeedAWriterOfTheirOwn) {
  struct Namer : Module<Tensor, std::string> {
    std::string predict_step(const Tensor&, const Step&) override { return "cat"; }
  } model;
  struct NameWriter : PredictionWriter {
    State content(Context&, const Event& event) const override { return event.prediction.as<std::string>(); }
  };
  Trainer plain(quiet({.default_root_dir = root.path()}));
  plain.add<PredictionWriter>();
  EXPECT_ERROR("override content()", plain.predict(model, numbers_loader(1)));
  Trainer own(quiet({.default_root_dir = root.path()}));
  own.add(std::make_shared<NameWriter>());
  own.predict(model, numbers_loader(1));
  EXPECT_EQ(load_file(root / "predictions_1/predictions-0-000000.pt").as<std::string>(), "cat");
  EXPECT_TRUE(fs::exists(root / "predictions/UNFINISHED"));
  EXPECT_FALSE(fs::exists(root / "predictions_1/UNFINISHED"));
}

TEST_F(Incidents, EarlierPredictionsStayUntilTheNewOnesAreWholeAndWritersNeverMix) {
  const auto predict = [&](std::int64_t rows, const std::function<void()>& halfway) {
    Probe model;
    TrainerOptions options = quiet();
    options.accelerator = "cpu";  // Two threads can't share a GPU's random numbers.
    Trainer trainer(options);
    trainer.add<PredictionWriter>({.dirpath = root / "out"});
    trainer.add<LambdaCallback>({.on_predict_batch_end = [&](Context&, const Event&) { halfway(); }});
    trainer.predict(model, DataLoader(numbers(rows) + rows, {}));
  };
  const auto first_value = [&] {
    return load_file(root / "out/predictions-0-000000.pt").items().at(0).as<Tensor>().item<double>();
  };
  predict(3, [] {});
  EXPECT_ERROR("broken", predict(5, [] { throw Error("broken"); }));
  EXPECT_EQ(first_value(), 6);
  predict(2, [&] {
    std::thread([&] { EXPECT_ERROR("another run is writing", predict(7, [] {})); }).join();
    EXPECT_EQ(first_value(), 6);
  });
  EXPECT_EQ(first_value(), 4);
  EXPECT_EQ(std::distance(fs::directory_iterator(root / "out"), {}), 2);
}

}  // namespace
}  // namespace fulgur::test
