#include "gpu/gpu.h"
#include "metrics/async_reader.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

void expect_no_waiting(const TrainerOptions& options, Seeing::Optimize optimization = {}, bool weighted = false) {
  Seeing model;
  model.optimization = std::move(optimization);
  model.weighted = weighted;
  Trainer trainer(on_gpu(options));
  trainer.add<MemoryLogger>();
  trainer.add<DeviceStatsMonitor>();
  trainer.add<ThroughputMonitor>();
  trainer.add<WeightAveraging>({.decay = 0.9});
  const auto after_warming_up = [](Context& context, const Event& event) {
    forbid_waiting(context.global_step() > 1 && !event.step.is_last_batch);
  };
  trainer.add<LambdaCallback>({.on_train_batch_end = after_warming_up});
  EXPECT_NO_THROW(trainer.fit(model, Seeing::loader()));
  forbid_waiting(false);
}

TEST_F(Gpu, IsNotWaitedForInAStepThatDoesNotLog) {
  forbid_waiting(true);
  EXPECT_THROW(torch::ones({}, gpu()).item<float>(), c10::Error);
  forbid_waiting(false);

  for (const bool weighted : {false, true}) {
    expect_no_waiting({.accumulate_grad_batches = 2, .gradient_clip_val = 0.1, .max_epochs = 1}, {}, weighted);
    expect_no_waiting({.max_epochs = 1, .virtual_ranks = 2}, {}, weighted);
  }
}

TEST_F(Gpu, IsNotWaitedForByAnOptimizer) {
  for (const Seeing::Optimize& optimizer : every_optimizer()) expect_no_waiting({.max_epochs = 1}, optimizer);
}

TEST_F(Cuda, IsNotWaitedForInMixedPrecision) {
  expect_no_waiting({.max_epochs = 1, .memory_format = MemoryFormat::ChannelsLast, .precision = Precision::MixedBf16});
  const TrainerOptions scaled{.gradient_clip_val = 0.1, .max_epochs = 1, .precision = Precision::Mixed16};
  for (const Seeing::Optimize& optimizer : every_optimizer()) expect_no_waiting(scaled, optimizer, /*weighted=*/true);
  expect_no_waiting(scaled, [](const std::vector<Tensor>& parameters) -> Optimization {
    return {optim::Adam(parameters), optim::ExponentialLR({.gamma = 0.9}), {.interval = Interval::Epoch}};
  });
}

TEST_F(Gpu, IsNotWaitedForByAGlance) {
  detail::AsyncReader reader(gpu());
  const auto loss = [](int value) {
    return detail::DeviceScalars{{"loss", detail::DeviceScalar::of(torch::full({}, value, gpu()))}};
  };
  forbid_waiting(true);
  EXPECT_THAT(reader.read(loss(1)), IsEmpty());
  forbid_waiting(false);
  at::accelerator::synchronizeDevice(0);
  reader.read(loss(1));  // The simulator lags by one query.
  EXPECT_THAT(reader.read(loss(2)), ElementsAre(Pair("loss", 1)));
}

}  // namespace
}  // namespace fulgur::test
