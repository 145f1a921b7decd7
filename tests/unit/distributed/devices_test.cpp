#include "simulator/controls.h"
#include "support/pretend.h"
#include "support/ranks.h"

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
    return weigh ? weigh(loss, batch) : loss;
  }
  Optimization configure_optimizers() override { return optim::SGD({layer->bias}, {.lr = 1}); }

  double bias_after(TrainerOptions options, const std::vector<float>& numbers) {
    layer->bias.detach().zero_();
    options.find_unused_parameters = true;
    options.max_epochs = 1;
    Trainer(on_ranks(2, options)).fit(*this, DataLoader(torch::tensor(numbers), {}));
    return layer->bias.item<double>();
  }

  std::function<Loss(const Tensor& loss, const Tensor& batch)> weigh;
};

TEST(Ranks, WeighTheirLosses) {
  const std::vector<decltype(Linear::weigh)> ways{
      [](const Tensor& loss, const Tensor& batch) { return Loss(loss, batch.item<double>()); },
      [](const Tensor& loss, const Tensor& batch) { return Loss(loss, batch); },
      [](const Tensor& loss, const Tensor& batch) {
        return batch.item<int>() == 3 ? Loss(loss, batch) : Loss(loss, batch.item<int>());
      }};
  for (const auto& way : ways) {
    Linear model;
    model.weigh = way;
    EXPECT_EQ(model.bias_after({}, {1, 3}), -2.5);
    EXPECT_EQ(model.bias_after({.accumulate_grad_batches = 2}, {0, 1, 0, 3}), -2.5);
    EXPECT_EQ(model.bias_after({.virtual_ranks = 4}, {1, 3, 0, 0}), -2.5);
    EXPECT_EQ(model.bias_after({}, {0, 0, 1, 3}), -2.5);
  }
}

TEST(Ranks, AllSkipAStepThatOverflowedOnOne) {
  EXPECT_EQ(Linear().bias_after({.precision = Precision::Mixed16}, {1, 3e38F, 1, 3}), -2);
}

TEST(Ranks, ReduceTensorsThatAreOnDifferentKindsOfDevice) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  Probe model;
  model.in_training = [&](const Tensor& batch, const Step&) {
    const Group& group = model.context().group();
    const Tensor own = torch::ones_like(batch);
    // Both on their own devices, one on the CPU, and both on the first device.
    for (const Tensor& term :
         {own, group.rank() == 0 ? own : own.cpu(), own.to(model.context().accelerator().device(0))}) {
      const Tensor sum = group.all_reduce(term);
      EXPECT_EQ(sum.device(), term.device());
      EXPECT_THAT(values(sum), ElementsAre(2));
    }
  };
  trainer.fit(model, numbers_loader(2));
  EXPECT_EQ(trainer.global_step(), 1);
}

TEST(Ranks, UseASubgroupWhileGradientsAreOnTheirWayAndDropItAlone) {
  struct Wide : Probe {
    Loss training_step(const Tensor& batch, const Step&) override {
      const Tensor hidden = layer(batch);
      hidden.register_hook([this](const Tensor& gradient) { return pair.all_reduce(gradient, Reduce::Mean); });
      return wide(hidden.expand({1, 600})).mean();
    }
    torch::nn::Linear wide = register_module("wide", torch::nn::Linear(600, 600));
    Group pair;
  } model;
  for (int round = 0; round < 2; ++round) {
    Trainer trainer(on_ranks(2, {.max_epochs = 1}));
    model.pair = trainer.group().split(0);
    trainer.fit(model, numbers_loader(4));
    if (trainer.is_global_zero()) model.pair = {};
    expect_same_on_all(trainer.group(), weights_of(model));
  }
}

TEST(Ranks, DoNotWaitForTheirGpusInAStepThatDoesNotLog) {
  struct Weighing : Probe {
    Loss training_step(const Tensor& batch, const Step&) override {
      const Tensor loss = loss_on(norm(batch));
      error.update(layer(batch), batch);
      log_dict({{"error", error}, {"loss", loss}}, {.on_epoch = true, .sync_dist = true});
      return {loss, (batch > 9).sum()};
    }
    torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(1));
    metrics::MSE error;
  } model;
  const auto waits = [] { return simulator::controls() ? simulator::controls()->waits.load() : 0; };
  for (TrainerOptions options : std::vector<TrainerOptions>{{.sync_batchnorm = true}, {.virtual_ranks = 4}}) {
    options.accumulate_grad_batches = 2;
    options.max_epochs = 1;
    options.precision = Precision::Mixed16;
    Trainer trainer(on_ranks(2, options));
    std::set<std::int64_t> counts;
    trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context&, const Event&) { counts.insert(waits()); }});
    trainer.fit(model, numbers_loader(96, 2));
    EXPECT_EQ(counts.size(), 1);
    expect_same_on_all(trainer.group(), weights_of(model));
  }
}

TEST(Ranks, AverageAParameterThatStaysOnTheCpu) {
  struct Mixed : Probe {
    Loss training_step(const Tensor& batch, const Step&) override { return loss_on(batch * gain.to(batch.device())); }
    Optimization configure_optimizers() override { return optim::SGD({gain, layer->weight, layer->bias}, {.lr = 0.1}); }
    Tensor gain = torch::ones({1}).requires_grad_();
  };
  for (const TrainerOptions& options :
       {on_ranks(2, {.max_epochs = 1}), on_ranks(2, {.max_epochs = 1, .virtual_ranks = 2})}) {
    Mixed model;
    Trainer trainer(options);
    trainer.fit(model, numbers_loader(4));
    EXPECT_NE(model.gain.item<double>(), 1);
    expect_same_on_all(trainer.group(), values(model.gain));
  }
}

}  // namespace
}  // namespace fulgur::test
