#include <c10/core/StreamGuard.h>

#include "gpu/gpu.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST_F(Gpu, GetsABatchAsItWasWhenItWasHandedOver) {
  for (const std::int64_t rows : {4, 1 << 20}) {
    for (const bool pinned : {false, true}) {
      torch::empty({1}, gpu());  // LibTorch knows no memory as pinned until it has used the device.
      Probe model;
      std::vector<Tensor> seen;
      model.in_training = [&](const Tensor& batch, const Step&) {
        seen.push_back(batch.mean());
        const std::int64_t side = simulator::controls() ? 1 : 4096;
        const Tensor square = torch::ones({side, side}, batch.options());
        square.matmul(square);  // So that the device lags behind.
      };
      const Tensor memory = torch::empty({rows, 1}, torch::TensorOptions().pinned_memory(pinned));
      Trainer trainer(on_gpu({}));
      auto training = trainer.start(model);
      for (int step = 0; step < 6; ++step) training.step(memory.fill_(step));
      memory.fill_(-1);
      training.finish();
      EXPECT_THAT(values(torch::stack(seen)), ElementsAre(0, 1, 2, 3, 4, 5));
    }
  }
}

/// Too large to travel with the command to copy it.
Tensor large_batch(double value) { return torch::full({1 << 15, 1}, value); }

TEST_F(TwoGpus, StepsStayOnTheirDeviceAndStreamWhateverTheCallerMakesCurrent) {
  Probe model;
  std::vector<Tensor> seen;
  model.in_training = [&](const Tensor& batch, const Step&) {
    EXPECT_EQ(at::accelerator::getDeviceIndex(), 1);
    seen.push_back(batch.mean());
  };
  Trainer trainer(on_gpu({.devices = {1}}));
  auto training = trainer.start(model);
  const c10::impl::VirtualGuardImpl runtime(gpu().type());
  for (int step = 0; step < 4; ++step) {
    const c10::StreamGuard another_stream(runtime.getStreamFromGlobalPool(gpu(1)));
    const c10::DeviceGuard another_device(gpu(0));
    training.step(step % 2 == 0 ? large_batch(step) : large_batch(step).to(gpu(1)) + 0);
    EXPECT_EQ(at::accelerator::getDeviceIndex(), 0);
  }
  training.finish();
  EXPECT_THAT(values(torch::stack(seen)), ElementsAre(0, 1, 2, 3));
}

TEST_F(TwoGpus, WorkersUseTheDeviceAndStreamOfTheRun) {
  const c10::StreamGuard own_stream(c10::impl::VirtualGuardImpl(gpu().type()).getStreamFromGlobalPool(gpu(1)));
  const auto on_current_device = [](const Draw& draw) {
    return torch::full({1}, static_cast<double>(draw.index), gpu().type());
  };
  struct Expecting : Probe {
    void on_before_batch_transfer(Tensor& batch, const Step&) override { EXPECT_EQ(batch.device(), gpu(1)); }
  } model;
  std::vector<Tensor> seen;
  model.in_training = [&](const Tensor& batch, const Step&) { seen.push_back(batch.sum()); };
  Trainer(on_gpu({.devices = {1}, .max_epochs = 1}))
      .fit(model, DataLoader(Generated<>(4, on_current_device), {.batch_size = 2, .num_workers = 2}));
  EXPECT_THAT(values(torch::stack(seen)), ElementsAre(1, 5));
}

TEST_F(Simulated, PinsBatchesOnTheWorkersAndOnlyOnce) {
  const auto pinned_by_training = [](const DataLoader<Tensor>& loader, Precision precision) {
    Probe model;
    std::int64_t bytes = 0;
    Trainer trainer(on_gpu({.max_epochs = 1, .precision = precision}));
    trainer.add<LambdaCallback>(
        {.on_train_start = [&](auto&&...) { bytes = simulator::controls()->bytes_pinned_by_main; }});
    trainer.fit(model, loader);
    return simulator::controls()->bytes_pinned_by_main - bytes;
  };
  const Generated<> ordinary(3, [](const Draw&) { return large_batch(1); });
  const Generated<> pinned(3, [](const Draw&) { return large_batch(1).pin_memory(); });
  const auto all_batches = 3 * static_cast<std::int64_t>(large_batch(1).nbytes());
  EXPECT_EQ(pinned_by_training({ordinary, {.batch_size = std::nullopt}}, Precision::True32), all_batches);
  EXPECT_EQ(pinned_by_training({pinned, {.batch_size = std::nullopt}}, Precision::True32), all_batches);
  for (const Precision precision : {Precision::True32, Precision::True64})
    EXPECT_EQ(pinned_by_training({ordinary, {.batch_size = std::nullopt, .num_workers = 2}}, precision), 0);
}

TEST_F(Gpu, GetsEachBatchOfAStreamThatReusesItsPinnedMemory) {
  struct Reusing : Counter {
    using Counter::Counter;
    std::optional<Tensor> next() override {
      return Counter::next() ? std::optional(memory.fill_(given)) : std::nullopt;
    }
    Tensor memory = large_batch(0).pin_memory();
  };
  Probe model;
  std::vector<Tensor> seen;
  model.in_training = [&](const Tensor& batch, const Step&) { seen.push_back(batch.mean()); };
  Trainer(on_gpu({.max_epochs = 1})).fit(model, DataLoader(Reusing(3), {.batch_size = std::nullopt, .num_workers = 1}));
  EXPECT_THAT(values(torch::stack(seen)), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace fulgur::test
