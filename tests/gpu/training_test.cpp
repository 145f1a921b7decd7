#include "gpu/gpu.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST_F(AnyDevice, TrainsLikeTheCpuAndGivesTheModelBack) {
  const auto train = [](const TrainerOptions& options) {
    seed_everything(0);
    Probe model;
    Trainer(options).fit(model, DataLoader(numbers(64).sin(), {.batch_size = 8, .shuffle = true}));
    EXPECT_TRUE(model.layer->weight.is_cpu());
    return values(model.layer->weight);
  };
  EXPECT_THAT(train(on_gpu({.max_epochs = 3})),
              ::testing::Pointwise(DoubleNear(1e-5), train(quiet({.accelerator = "cpu", .max_epochs = 3}))));
}

void expect_exact_resumption(TrainerOptions options, bool weighted = false) {
  const Scratch scratch;
  const auto train = [&](std::int64_t steps, const std::filesystem::path& from) {
    seed_everything(0);
    Seeing model;
    model.weighted = weighted;
    options.deterministic = Deterministic::Strict;
    options.max_steps = steps;
    Trainer trainer(on_gpu(options));
    trainer.fit(model, Seeing::loader(), Seeing::loader(), {.ckpt_path = from});
    trainer.save_checkpoint(model, scratch / "end.ckpt");
    return std::pair(values(torch::nn::utils::parameters_to_vector(model.parameters())), trainer.callback_metrics());
  };
  const auto straight = train(32, {});
  train(19, {});
  EXPECT_EQ(train(32, scratch / "end.ckpt"), straight);
}

TEST_F(AnyDevice, ResumesToTheSameBits) {
  expect_exact_resumption({.precision = Precision::TrueBf16});
  expect_exact_resumption({.accumulate_grad_batches = 2, .gradient_clip_val = 0.1, .save_in_background = true});
  expect_exact_resumption({.virtual_ranks = 2}, /*weighted=*/true);
}

TEST_F(Cuda, ResumesToTheSameBitsInMixedPrecision) {
  expect_exact_resumption({.precision = Precision::Mixed16}, /*weighted=*/true);
  expect_exact_resumption({.memory_format = MemoryFormat::ChannelsLast, .precision = Precision::MixedBf16});
}

TEST_F(AnyDevice, LogsItsOwnStatistics) {
  Probe model;
  Trainer trainer(on_gpu({.log_every_n_steps = 1, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  trainer.add<DeviceStatsMonitor>();
  trainer.fit(model, numbers_loader(2));
  const std::map<std::string, std::vector<std::string>> keys{
      {"cuda", {"allocated_bytes.all.current", "memory.used (MB)"}},
      {"mps", {"mps.current_allocated_bytes", "mps.driver_allocated_bytes", "mps.recommended_max_bytes"}},
      {"tpu", {"avg. free memory (MB)"}}};
  for (const std::string& key : keys.at(trainer.options().accelerator.name()))
    EXPECT_GT(logger->series.at("DeviceStatsMonitor.on_train_batch_end/" + key).at(0).second, 0);
}

TEST_F(AnyDevice, HoldsNothingOfAFitThatHasReturned) {
  Probe model;
  const auto adam = std::make_shared<optim::Adam>(model.parameters());
  const auto adapted = std::make_shared<optim::Adapter>(std::make_shared<torch::optim::Adam>(model.parameters()));
  for (const Optimization& reused : {Optimization(adam), Optimization(adapted)}) {
    model.optimization = [&] { return reused; };
    for (const auto& options : {quiet({.accelerator = "cpu", .max_epochs = 1}), on_gpu({.max_epochs = 1})})
      Trainer(options).fit(model, numbers_loader(2));
  }
  const State state = adam->state_dict().at("state").entries().front().second;
  EXPECT_TRUE(state.at("exp_avg").as<Tensor>().is_cpu());
  EXPECT_EQ(state.at("step").as<double>(), 4);
}

TEST_F(Cuda, HasItsMemoryLogged) {
  Probe model;
  Tensor held;
  model.in_training = [&](const Tensor& batch, const Step& step) {
    if (step.batch_idx == 1) held = torch::empty({64 << 20}, batch.options());
  };
  Trainer trainer(on_gpu({.log_every_n_steps = 1, .log_gpu_memory = GpuMemory::All, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  trainer.fit(model, numbers_loader(2));
  const auto& used = logger->series.at("gpu_id: 0/memory.used (MB)");
  EXPECT_GT(used.at(0).second, 0);
  EXPECT_GE(used.at(1).second, 256);
}

TEST_F(Cuda, RunsRecurrentLayersLikeTheCpu) {
  torch::nn::LSTM lstm(3, 4);
  torch::nn::GRU gru(4, 2);
  const auto gradient_on = [&](at::Device device) {
    for (torch::nn::Module* layer : std::array<torch::nn::Module*, 2>{lstm.get(), gru.get()}) {
      layer->zero_grad();
      layer->to(device);
    }
    const Tensor input = numbers(30).sin().view({5, 2, 3}).to(device).requires_grad_();
    std::get<0>(gru(std::get<0>(lstm(input)))).sum().backward();
    return values(input.grad());
  };
  const std::vector<double> expected = gradient_on(at::kCPU);
  EXPECT_THAT(gradient_on(gpu()), ::testing::Pointwise(DoubleNear(1e-3), expected));
}

TEST_F(Cuda, HasItsKernelsTraced) {
  if (simulator::controls()) GTEST_SKIP() << "The simulator has no kernels to trace.";
  const Scratch scratch;
  Seeing model;
  Trainer(on_gpu({.default_root_dir = scratch.path(), .max_epochs = 1, .profiler = Profiling::Trace}))
      .fit(model, Seeing::loader());
  EXPECT_TRUE(read_file(scratch / "fit-rank0.trace.json").find(R"("cat": "kernel")") != std::string::npos);
}

TEST_F(AnyDevice, RunsOutOfMemoryAtTheBatchSizeThatTheTunerAvoids) {
  Probe model;
  model.in_training = [](const Tensor& batch, const Step&) {
    torch::empty({batch.size(0) > 16 ? std::int64_t{1} << 40 : 1}, batch.options());
  };
  Trainer trainer(on_gpu({}));
  EXPECT_EQ(Tuner(trainer).scale_batch_size(model, [](std::int64_t size) { return numbers_loader(512, size); }), 16);
}

TEST_F(Cuda, RecomputingEightBlocksTakesAtMostAQuarterOfTheActivations) {
  std::vector<torch::nn::TransformerEncoderLayer> blocks;
  for (int i = 0; i < 8; ++i)
    blocks.emplace_back(torch::nn::TransformerEncoderLayerOptions(32, 2).dim_feedforward(128))->to(gpu());
  const auto peak = [&](bool recomputes) {
    torch::Tensor x = torch::randn({32, 32, 32}, gpu());
    at::accelerator::resetPeakStats(0);
    const std::int64_t before = at::accelerator::getDeviceStats(0).allocated_bytes[0].current;
    for (auto& block : blocks) x = recomputes ? recompute(block, x) : block(x);
    x.sum().backward();
    return at::accelerator::getDeviceStats(0).allocated_bytes[0].peak - before;
  };
  peak(false);  // After this, the gradients are there.
  EXPECT_LE(4 * peak(true), peak(false));
}

}  // namespace
}  // namespace fulgur::test
