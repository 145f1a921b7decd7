#if __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)
#include <c10/cuda/CUDAFunctions.h>
#define FULGUR_HAS_CUDA
#endif

#include "metrics/glance.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

namespace nn = torch::nn;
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

/// Makes LibTorch throw whenever the host is about to wait for a GPU.
void forbid_waiting([[maybe_unused]] bool forbidden) {
#ifdef FULGUR_HAS_CUDA
  using Mode = c10::cuda::SyncDebugMode;
  c10::cuda::warning_state().set_sync_debug_mode(forbidden ? Mode::L_ERROR : Mode::L_DISABLED);
#endif
}

/// Has buffers, randomness, a schedule, and every kind of logged value.
struct Seeing : Module<Tensor> {
  using Optimize = std::function<Optimization(std::vector<Tensor>)>;

  Loss training_step(const Tensor& batch, const Step&) override {
    EXPECT_TRUE(batch.is_cuda());
    const Tensor logits = layers->forward(batch);
    const Tensor labels = (batch.mean({1, 2, 3}) > 0).to(torch::kLong);
    Tensor loss = nn::functional::cross_entropy(logits, labels);
    accuracy.update(logits, labels);
    mean.update(loss);
    log("loss", loss, {.on_epoch = true, .prog_bar = true});
    log("worst", loss, {.on_epoch = true, .reduce_fx = Reduce::Max, .sync_dist = true});
    log("accuracy", accuracy, {.on_epoch = true});
    log("mean", mean, {.on_epoch = true});
    return loss;
  }

  void validation_step(const Tensor& batch, const Step&) override { log("val", layers->forward(batch).mean()); }

  Optimization configure_optimizers() override {
    if (optimization) return optimization(parameters());
    return {optim::Adam(parameters()), optim::ExponentialLR({.gamma = 0.99}), {.interval = Interval::Step}};
  }

  static DataLoader<Tensor> loader() {
    return {numbers(2304).sin().view({64, 1, 6, 6}), {.batch_size = 4, .shuffle = true}};
  }

  nn::Sequential layers = register_module("layers", nn::Sequential(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4),
                                                                   nn::Flatten(), nn::Dropout(), nn::Linear(64, 2)));
  metrics::Accuracy accuracy;
  metrics::Mean mean;
  Optimize optimization;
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

TEST_F(Gpu, ResumesToTheSameBits) {
  const Scratch scratch;
  for (TrainerOptions options :
       std::vector<TrainerOptions>{{.precision = Precision::Mixed16},
                                   {.memory_format = MemoryFormat::ChannelsLast, .precision = Precision::MixedBf16},
                                   {.precision = Precision::TrueBf16},
                                   {.accumulate_grad_batches = 2, .gradient_clip_val = 0.1, .save_in_background = true},
                                   {.virtual_ranks = 2}}) {
    const auto train = [&](std::int64_t steps, const std::filesystem::path& from) {
      seed_everything(0);
      Seeing model;
      options.deterministic = Deterministic::Strict;
      options.max_steps = steps;
      Trainer trainer(on_gpu(options));
      trainer.fit(model, Seeing::loader(), Seeing::loader(), {.ckpt_path = from});
      trainer.save_checkpoint(model, scratch / "end.ckpt");
      return std::pair(values(nn::utils::parameters_to_vector(model.parameters())), trainer.callback_metrics());
    };
    const auto straight = train(32, {});
    train(19, {});
    EXPECT_EQ(train(32, scratch / "end.ckpt"), straight);
  }
}

void expect_no_waiting(const TrainerOptions& options, Seeing::Optimize optimization = {}) {
  Seeing model;
  model.optimization = std::move(optimization);
  Trainer trainer(options);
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
  EXPECT_THROW(torch::ones({}, torch::kCUDA).item<float>(), c10::Error);
  forbid_waiting(false);

  expect_no_waiting(on_gpu({.accumulate_grad_batches = 2, .gradient_clip_val = 0.1, .max_epochs = 1}));
  expect_no_waiting(
      on_gpu({.max_epochs = 1, .memory_format = MemoryFormat::ChannelsLast, .precision = Precision::MixedBf16}));
  expect_no_waiting(on_gpu({.max_epochs = 1, .virtual_ranks = 2}));
}

template <class Optimizer>
void expect_no_waiting_with(const TrainerOptions& options, const typename Optimizer::Options& own) {
  expect_no_waiting(options, [&](std::vector<Tensor> parameters) { return Optimizer(std::move(parameters), own); });
}

TEST_F(Gpu, IsNotWaitedForByAnOptimizer) {
  const TrainerOptions options = on_gpu({.max_epochs = 1});
  expect_no_waiting_with<optim::SGD>(options, {.momentum = 0.9});
  expect_no_waiting_with<optim::AdamW>(options, {.amsgrad = true});
  expect_no_waiting_with<optim::Adam>(options, {.fused = false});
  expect_no_waiting_with<optim::RMSprop>(options, {});
  expect_no_waiting_with<optim::Adagrad>(options, {});
}

TEST_F(Gpu, IsNotWaitedForByAGlance) {
  detail::Glance glance(torch::Device("cuda:0"));
  const auto loss = [](int value) {
    return detail::Readings{{"loss", detail::Reading::of(torch::full({}, value, torch::kCUDA), "loss")}};
  };
  forbid_waiting(true);
  EXPECT_THAT(glance.at(loss(1)), IsEmpty());
  forbid_waiting(false);
  torch::cuda::synchronize();
  EXPECT_THAT(glance.at(loss(2)), ElementsAre(Pair("loss", 1)));
}

TEST_F(Gpu, GetsABatchAsItWasWhenItWasHandedOver) {
  for (const std::int64_t rows : {4, 1 << 20}) {
    for (const bool pinned : {false, true}) {
      Probe model;
      std::vector<Tensor> seen;
      model.in_training = [&](const Tensor& batch, const Step&) {
        seen.push_back(batch.mean());
        const Tensor square = torch::ones({4096, 4096}, batch.options());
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

TEST_F(Gpu, HoldsNothingOfAFitThatHasReturned) {
  Probe model;
  const auto adam = std::make_shared<optim::Adam>(model.parameters());
  const auto adapted = std::make_shared<optim::Adapter>(std::make_shared<torch::optim::Adam>(model.parameters()));
  for (const Optimization& reused : {Optimization(adam), Optimization(adapted)}) {
    model.optimization = [&] { return reused; };
    for (const auto& options : {quiet({.max_epochs = 1}), on_gpu({.max_epochs = 1})})
      Trainer(options).fit(model, numbers_loader(2));
  }
  const State state = adam->state_dict().at("state").entries().front().second;
  EXPECT_TRUE(state.at("exp_avg").as<Tensor>().is_cpu());
  EXPECT_EQ(state.at("step").as<double>(), 4);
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

TEST_F(Gpu, HasItsKernelsTraced) {
  const Scratch scratch;
  Seeing model;
  Trainer(on_gpu({.default_root_dir = scratch.path(), .max_epochs = 1, .profiler = Profiling::Trace}))
      .fit(model, Seeing::loader());
  EXPECT_TRUE(read_file(scratch / "fit-rank0.trace.json").find(R"("cat": "kernel")") != std::string::npos);
}

TEST_F(Gpu, RunsOutOfMemoryAtTheBatchSizeThatTheTunerAvoids) {
  Probe model;
  model.in_training = [](const Tensor& batch, const Step&) {
    torch::empty({batch.size(0) > 16 ? std::int64_t{1} << 40 : 1}, batch.options());
  };
  Trainer trainer(on_gpu({}));
  EXPECT_EQ(Tuner(trainer).scale_batch_size(model, [](std::int64_t size) { return numbers_loader(512, size); }), 16);
}

}  // namespace
}  // namespace fulgur::test
