#pragma once

// The tests in this folder need a device: a real one, or that of `on_simulated_gpu`.

#if __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)
#include <c10/cuda/CUDAFunctions.h>
#define FULGUR_HAS_CUDA
#endif

#include "simulator/controls.h"
#include "support/models.h"

namespace fulgur::test {

/// The tests' accelerator if that is another kind of device, and otherwise CUDA.
inline TrainerOptions on_gpu(TrainerOptions options) {
  options = quiet(options);
  if (options.accelerator.name() == "cpu") options.accelerator = "cuda";
  return options;
}

inline at::Device gpu(int index = 0) { return {at::getAccelerator().value(), static_cast<at::DeviceIndex>(index)}; }

/// For any kind of device.
struct AnyDevice : ::testing::Test {
  void SetUp() override {
    if (at::accelerator::deviceCount() == 0) GTEST_SKIP() << "There is no GPU.";
  }
};

/// For one that has streams.
struct Gpu : AnyDevice {};

struct Cuda : AnyDevice {};

struct TwoGpus : ::testing::Test {
  void SetUp() override {
    if (at::accelerator::deviceCount() < 2) GTEST_SKIP() << "There are no two GPUs.";
  }
};

struct Simulated : ::testing::Test {
  void SetUp() override {
    if (!simulator::controls()) GTEST_SKIP() << "Only the simulator counts this.";
  }
};

/// Makes LibTorch throw whenever the host is about to wait for a GPU.
inline void forbid_waiting(bool forbidden) {
  if (simulator::Controls* controls = simulator::controls()) controls->forbids_waiting = forbidden;
#ifdef FULGUR_HAS_CUDA
  using Mode = c10::cuda::SyncDebugMode;
  c10::cuda::warning_state().set_sync_debug_mode(forbidden ? Mode::L_ERROR : Mode::L_DISABLED);
#endif
}

/// Has buffers, randomness, a schedule, and every kind of logged value.
struct Seeing : Module<torch::Tensor> {
  using Optimize = std::function<Optimization(std::vector<torch::Tensor>)>;

  Loss training_step(const torch::Tensor& batch, const Step&) override {
    EXPECT_FALSE(batch.is_cpu());
    const torch::Tensor logits = layers->forward(batch);
    const torch::Tensor labels = (batch.mean({1, 2, 3}) > 0).to(torch::kLong);
    torch::Tensor loss = torch::nn::functional::cross_entropy(logits, labels);
    accuracy.update(logits, labels);
    auroc.update(logits, labels);
    f1.update(logits.select(1, 1), labels.to(torch::kFloat));
    mean.update(loss);
    perplexity.update(logits, labels);
    r2.update(logits.select(1, 1), labels);
    log("loss", loss, {.on_epoch = true, .prog_bar = true});
    log("worst", loss, {.on_epoch = true, .reduce_fx = Reduce::Max, .sync_dist = true});
    log_dict(
        {{"accuracy", accuracy}, {"auroc", auroc}, {"f1", f1}, {"mean", mean}, {"perplexity", perplexity}, {"r2", r2}},
        {.on_epoch = true});
    return weighted ? Loss(loss, labels.sum()) : loss;
  }

  void validation_step(const torch::Tensor& batch, const Step&) override { log("val", layers->forward(batch).mean()); }

  Optimization configure_optimizers() override {
    if (optimization) return optimization(parameters());
    return {optim::Adam(parameters()), optim::ExponentialLR({.gamma = 0.99}), {.interval = Interval::Step}};
  }

  static DataLoader<torch::Tensor> loader(std::int64_t workers = 0) {
    return {numbers(2304).sin().view({64, 1, 6, 6}), {.batch_size = 4, .num_workers = workers, .shuffle = true}};
  }

  torch::nn::Sequential layers = register_module(
      "layers", torch::nn::Sequential(torch::nn::Conv2d(1, 4, 3), torch::nn::BatchNorm2d(4), torch::nn::Flatten(),
                                      torch::nn::Dropout(), torch::nn::Linear(64, 2)));
  metrics::Accuracy accuracy;
  metrics::AUROC auroc;
  metrics::F1 f1{{.task = metrics::Task::Binary}};
  metrics::Mean mean;
  metrics::Perplexity perplexity;
  metrics::R2 r2;
  Optimize optimization;
  bool weighted = false;
};

template <class Optimizer>
Seeing::Optimize with(const typename Optimizer::Options& options) {
  return [options](std::vector<torch::Tensor> parameters) { return Optimizer(std::move(parameters), options); };
}

/// Each built-in optimizer on each of its paths.
inline std::vector<Seeing::Optimize> every_optimizer() {
  return {with<optim::SGD>({.lr = 0.01, .momentum = 0.9, .weight_decay = 0.1}),
          with<optim::SGD>({.fused = false, .lr = 0.01, .maximize = true, .momentum = 0.9, .nesterov = true}),
          with<optim::AdamW>({.amsgrad = true}),
          with<optim::AdamW>({.amsgrad = true, .fused = false}),
          with<optim::Adam>({.fused = false, .weight_decay = 0.1}),
          with<optim::RMSprop>({}),
          with<optim::RMSprop>({.centered = true, .momentum = 0.5}),
          with<optim::Adagrad>({.lr_decay = 0.1})};
}

}  // namespace fulgur::test
