#include "distributed/ranks.h"
#include "support/pretend.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST(Ranks, LogTheMemoryOfAllGpusOfTheNode) {
  const auto visible = visible_gpus("2,0");
  Trainer trainer(
      on_ranks(2, {.accelerator = std::make_shared<Pretend>(), .log_gpu_memory = GpuMemory::MinMax, .max_epochs = 1}));
  Probe model;
  trainer.fit(model, numbers_loader(2));
  if (trainer.is_global_zero())
    EXPECT_THAT(trainer.logged_metrics(), ElementsAre(Pair("max_gpu_mem", 3000), Pair("min_gpu_mem", 1000)));
}

/// Its loss is its bias times the batch's number, which may be the weight too.
struct Linear : Probe {
  Loss training_step(const Tensor& batch, const Step&) override {
    const Tensor loss = (layer->bias * batch).sum();
    return weighted ? Loss(loss, batch.item<double>()) : loss;
  }
  Optimization configure_optimizers() override { return optim::SGD({layer->bias}, {.lr = 1}); }

  double bias_after(TrainerOptions options, const std::vector<float>& numbers) {
    layer->bias.detach().zero_();
    options.find_unused_parameters = true;
    options.max_epochs = 1;
    Trainer(on_ranks(2, options)).fit(*this, DataLoader(torch::tensor(numbers), {}));
    return layer->bias.item<double>();
  }

  bool weighted = false;
};

TEST(Ranks, WeighTheirLosses) {
  Linear model;
  model.weighted = true;
  EXPECT_EQ(model.bias_after({}, {1, 3}), -2.5);
  EXPECT_EQ(model.bias_after({.accumulate_grad_batches = 2}, {0, 1, 0, 3}), -2.5);
  EXPECT_EQ(model.bias_after({.virtual_ranks = 4}, {1, 3, 0, 0}), -2.5);
}

TEST(Ranks, AllSkipAStepThatOverflowedOnOne) {
  EXPECT_EQ(Linear().bias_after({.precision = Precision::Mixed16}, {1, 3e38F, 1, 3}), -2);
}

TEST(Ranks, OnTwoGpusAgree) {
  if (torch::cuda::device_count() < 2) GTEST_SKIP() << "There are no two CUDA devices.";
  EXPECT_EQ(Linear().bias_after({.accelerator = "cuda"}, {1, 3}), -2);
}

}  // namespace
}  // namespace fulgur::test
