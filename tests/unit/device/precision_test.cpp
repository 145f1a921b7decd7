#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST(MixedPrecision, CastsStepsWithTheLatestWeightsAndNothingElse) {
  Probe model;
  std::set<double> outputs;
  model.optimization = [&] { return optim::SGD(model.parameters(), {.lr = 0.1}); };
  model.in_training = model.in_evaluation = [&](const Tensor& batch, const Step&) {
    const Tensor output = model.layer(batch);
    EXPECT_EQ(output.scalar_type(), torch::kBFloat16);
    outputs.insert(output.item<double>());
  };
  Trainer trainer(quiet({.max_epochs = 3, .precision = Precision::MixedBf16}));
  trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context& context, const Event&) {
    EXPECT_EQ(model.layer(numbers(1).to(context.device())).scalar_type(), torch::kFloat);
  }});
  trainer.fit(model, numbers_loader(1), numbers_loader(1));
  EXPECT_EQ(outputs.size(), 4);
}

/// Its gradient is 0.25, except that it overflows in batch 1.
struct Overflowing : Probe {
  Loss training_step(const Tensor&, const Step& step) override {
    const Tensor loss = (layer->bias.to(torch::kHalf) * (step.batch_idx == 1 ? 60000 : 0.25)).sum();
    if (!manual) return loss;
    context().optimizer().zero_grad();
    for (int half = 0; half < 2; ++half) manual_backward(loss / 2, {.retain_graph = true});
    if (step.batch_idx != 1) EXPECT_EQ(layer->bias.grad().item<double>(), 0.25);
    context().optimizer().step();
    return {};
  }

  Optimization configure_optimizers() override {
    return {optim::SGD({layer->bias}, {.lr = 1}), optim::ExponentialLR({.gamma = 0.5}), {.interval = Interval::Step}};
  }
};

TEST(GradientScaler, UnscalesBeforeClippingAndSkipsAStepThatOverflowed) {
  const Scratch scratch;
  Overflowing model;
  model.layer->bias.detach().zero_();
  Trainer trainer(quiet({.gradient_clip_algorithm = ClipAlgorithm::Value,
                         .gradient_clip_val = 0.5,
                         .max_epochs = 1,
                         .precision = Precision::Mixed16}));
  // In half precision, the first scale itself overflows.
  trainer.fit(model, numbers_loader(4));
  EXPECT_EQ(model.layer->bias.item<double>(), -0.25 - 0.125);
  trainer.save_checkpoint(model, scratch / "end.ckpt");
  EXPECT_EQ(load_file(scratch / "end.ckpt").at("MixedPrecision").at("scale").as<double>(), 16384);

  Trainer resumed(quiet({.max_epochs = 2, .precision = Precision::Mixed16}));
  resumed.fit(model, numbers_loader(4), {.ckpt_path = scratch / "end.ckpt"});
  resumed.save_checkpoint(model, scratch / "end.ckpt");
  EXPECT_EQ(load_file(scratch / "end.ckpt").at("MixedPrecision").at("scale").as<double>(), 8192);
}

TEST(GradientScaler, ShowsAManualModuleItsTrueGradients) {
  struct FromLater : Overflowing {
    Loss training_step(const Tensor& batch, const Step& step) override {
      return Overflowing::training_step(batch, {.batch_idx = step.batch_idx + 1});
    }
  } model;
  model.manual = true;
  model.layer->bias.detach().zero_();
  Trainer(quiet({.max_epochs = 1, .precision = Precision::Mixed16})).fit(model, numbers_loader(3));
  EXPECT_EQ(model.layer->bias.item<double>(), -0.5);
}

TEST(LossWeights, AverageOverTokensRatherThanBatches) {
  struct Weighted : Probe {
    Loss training_step(const Tensor& batch, const Step&) override {
      const Tensor loss = (layer->bias * batch).sum();
      return weighs(batch.item<double>()) ? Loss(loss, batch.item<std::int64_t>()) : loss;
    }
    void on_before_optimizer_step(Context&, const Event&) override { gradient = layer->bias.grad().item<double>(); }
    std::function<bool(double)> weighs;
    double gradient = 0;
  } model;
  const auto gradient = [&](const std::vector<float>& losses) {
    Trainer(quiet({.accumulate_grad_batches = 3, .max_epochs = 1})).fit(model, DataLoader(torch::tensor(losses), {}));
    return model.gradient;
  };
  model.weighs = [](double) { return true; };
  EXPECT_EQ(gradient({1, 0, 3}), 2.5);
  EXPECT_ERROR("the weight -1", gradient({-1}));
  model.weighs = [](double) { return false; };
  EXPECT_NEAR(gradient({1, 0, 3}), 4. / 3, 1e-6);
  model.weighs = [](double loss) { return loss > 1; };
  EXPECT_ERROR("some have none", gradient({1, 3}));
}

TEST(LossWeights, OfZeroInATensorLeaveNoTraceOfTheirNaN) {
  struct Masked : Probe {
    Loss training_step(const Tensor& mask, const Step&) override {
      return {(layer->bias * mask * mask).sum() / mask.sum(), mask.sum()};
    }
    Optimization configure_optimizers() override { return optim::SGD({layer->bias}, {.lr = 1, .weight_decay = 0.5}); }
  } model;
  const auto bias_after = [&](const std::vector<float>& masks) {
    model.layer->bias.detach().fill_(2);
    Trainer(quiet({.accumulate_grad_batches = 3, .max_epochs = 1})).fit(model, DataLoader(torch::tensor(masks), {}));
    return model.layer->bias.item<double>();
  };
  EXPECT_EQ(bias_after({1, 0, 3}), 2 - 2.5 - 1);
  EXPECT_EQ(bias_after({0, 0, 0}), 2);
  EXPECT_EQ(Loss(torch::ones({}), torch::full({1}, 3)).weight(), 3);
  EXPECT_ERROR("one real number", Loss(torch::ones({}), torch::ones({2})));
}

TEST(MemoryFormat, ChannelsLastChangesTheLayoutOfModelAndBatchesOnly) {
  struct Convolving : Probe {
    Loss training_step(const Tensor& batch, const Step&) override {
      last = batch.is_contiguous(at::MemoryFormat::ChannelsLast) &&
             conv->weight.is_contiguous(at::MemoryFormat::ChannelsLast);
      return conv(batch).square().mean();
    }
    torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(2, 3, 3));
    bool last = false;
  };
  const auto train = [](MemoryFormat format) {
    seed_everything(0);
    Convolving model;
    Trainer(quiet({.max_epochs = 2, .memory_format = format}))
        .fit(model, DataLoader(torch::randn({8, 2, 5, 5}), {.batch_size = 4}));
    EXPECT_EQ(model.last, format == MemoryFormat::ChannelsLast);
    return values(model.conv->weight);
  };
  EXPECT_THAT(train(MemoryFormat::ChannelsLast), ::testing::Pointwise(DoubleNear(1e-6), train(MemoryFormat::Preserve)));
}

}  // namespace
}  // namespace fulgur::test
