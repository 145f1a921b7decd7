#include "gpu/gpu.h"
#include "support/captured.h"

namespace fulgur::test {
namespace {

TEST_F(AnyDevice, ReplaysAStep) { expect_replayed(on_gpu({.accumulate_grad_batches = 2})); }

TEST_F(Cuda, ReplaysAStepAsGraphsWithoutWaiting) {
  Seeing model;
  model.weighted = true;
  Trainer trainer(on_gpu({.capture = true, .log_every_n_steps = 0, .max_epochs = 2}));
  trainer.add<LambdaCallback>({.on_train_batch_start = [](Context& context, const Event& event) {
    // This epoch's sample is batch 5.
    forbid_waiting(context.current_epoch() == 1 && event.step.batch_idx > 5 && event.step.batch_idx < 14);
  }});
  EXPECT_EQ(stderr_of([&] { trainer.fit(model, Seeing::loader()); }), "");
}

#if __has_include(<ATen/core/GraphImplInterface.h>)
TEST_F(Simulated, LaunchesEachPassOfAReplayAsOneGraph) {
  expect_replayed(on_gpu({}));
  // Of the 44 replays, the first two after each check go op by op.
  EXPECT_EQ(simulator::controls()->graph_launches, 2 * (44 - 3 * 2));
}

TEST_F(Simulated, ReplaysOpByOpWhatAGraphCannotHold) {
  const CapturedRun run = expect_same_bits(on_gpu({}), [](Replayed& model, Trainer&) {
    model.change = [](const torch::Tensor& loss, const Labelled& batch, const Step&) {
      return loss * batch.input.clone().index_put_({batch.label > 0}, batch.input[0]).sum();
    };
  });
  EXPECT_THAT(run.said, HasSubstr("op by op rather than as a graph"));
  EXPECT_LT(run.calls, 50);
}
#endif

TEST_F(Cuda, CapturingTakesAtMostAFifthMoreMemory) {
  const auto peak = [](bool capture, std::int64_t batch_size) {
    torch::nn::Sequential layers(torch::nn::Linear(1, 128));
    for (int i = 0; i < 4; ++i) layers->extend(*torch::nn::Sequential(torch::nn::Tanh(), torch::nn::Linear(128, 128)));
    struct Deep : Module<torch::Tensor> {
      explicit Deep(const torch::nn::Sequential& all) : layers(register_module("layers", all)) {}
      Loss training_step(const torch::Tensor& batch, const Step&) override {
        return layers->forward(batch).square().mean();
      }
      Optimization configure_optimizers() override { return optim::Adam(parameters()); }
      torch::nn::Sequential layers;
    } deep(layers);
    at::accelerator::resetPeakStats(0);
    Trainer(on_gpu({.capture = capture, .max_epochs = 1})).fit(deep, numbers_loader(20 * batch_size, batch_size));
    return static_cast<double>(at::accelerator::getDeviceStats(0).allocated_bytes[0].peak);
  };
  torch::ones({1}, gpu());
  for (const std::int64_t batch_size : {1, 128, 2048})
    EXPECT_LE(peak(true, batch_size), 1.2 * peak(false, batch_size)) << batch_size;
}

}  // namespace
}  // namespace fulgur::test
