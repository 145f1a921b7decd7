#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

struct Gpu : ::testing::Test {
  void SetUp() override {
    if (!torch::cuda::is_available()) GTEST_SKIP() << "There is no CUDA device.";
  }

  static TrainerOptions on_gpu(TrainerOptions options) {
    options = quiet(options);
    options.accelerator = "cuda";
    options.devices = 1;
    return options;
  }
};

struct Dropping : Probe {
  Loss training_step(const Tensor& batch, const Step&) override {
    EXPECT_TRUE(batch.is_cuda());
    return loss_on(torch::dropout(batch.sin(), 0.5, true));
  }
  Optimization configure_optimizers() override { return optim::Adam(parameters()); }
};

TEST_F(Gpu, TrainsLikeTheCpuAndGivesTheModelBack) {
  const auto train = [](const TrainerOptions& options) {
    seed_everything(0);
    Probe model;
    Trainer(options).fit(model, DataLoader(numbers(64).sin(), {.batch_size = 8, .shuffle = true}));
    EXPECT_TRUE(model.layer->weight.is_cpu());
    return values(model.layer->weight);
  };
  EXPECT_THAT(train(on_gpu({.max_epochs = 3})),
              ::testing::Pointwise(DoubleNear(1e-5), train(quiet({.max_epochs = 3}))));
}

TEST_F(Gpu, ResumesToTheSameBitsInMixedPrecision) {
  const Scratch scratch;
  const auto train = [&](std::int64_t steps, const std::filesystem::path& from) {
    seed_everything(0);
    Dropping model;
    Trainer trainer(
        on_gpu({.deterministic = Deterministic::Strict, .max_steps = steps, .precision = Precision::Mixed16}));
    trainer.fit(model, numbers_loader(64, 8), {.ckpt_path = from});
    trainer.save_checkpoint(model, scratch / "end.ckpt");
    return values(model.layer->weight);
  };
  const std::vector<double> straight = train(20, {});
  train(11, {});
  EXPECT_EQ(train(20, scratch / "end.ckpt"), straight);
}

TEST_F(Gpu, HasItsMemoryLogged) {
  Probe model;
  Trainer trainer(on_gpu({.log_every_n_steps = 1, .log_gpu_memory = GpuMemory::All, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  trainer.add<DeviceStatsMonitor>();
  trainer.fit(model, numbers_loader(2));
  EXPECT_GT(trainer.logged_metrics().at("gpu_id: 0/memory.used (MB)"), 0);
  EXPECT_GT(logger->series.at("DeviceStatsMonitor.on_train_batch_end/allocated_bytes.all.current").at(0).second, 0);
}

}  // namespace
}  // namespace fulgur::test
