#include "gpu/gpu.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST_F(Simulated, LaunchesAsMuchForManyParametersAsForFew) {
  struct Many : Probe {
    explicit Many(int count) {
      for (int i = 0; i < count; ++i) {
        register_parameter(std::to_string(i), torch::ones({2 + i, 3, 1, 1}).to(at::MemoryFormat::ChannelsLast));
      }
    }
    Loss training_step(const Tensor& batch, const Step&) override {
      Tensor loss = loss_on(batch);
      for (const Tensor& parameter : parameters(/*recurse=*/false)) loss = loss + parameter.square().mean();
      return loss;
    }
    void on_after_backward(Context&, const Event&) override { launches = -simulator::controls()->launches; }
    void on_train_batch_end(Context&, const Event&) override { launches += simulator::controls()->launches; }
    std::int64_t launches = 0;
  };
  for (const Seeing::Optimize& optimizer : every_optimizer()) {
    for (const TrainerOptions& options : std::vector<TrainerOptions>{{.gradient_clip_val = 1, .max_epochs = 1},
                                                                     {.gradient_clip_algorithm = ClipAlgorithm::Value,
                                                                      .gradient_clip_val = 1,
                                                                      .max_epochs = 1,
                                                                      .precision = Precision::Mixed16}}) {
      const auto launches_for = [&](int count) {
        Many model(count);
        model.optimization = [&] { return optimizer(model.parameters()); };
        Trainer(on_gpu(options)).fit(model, numbers_loader(2));
        return model.launches;
      };
      EXPECT_EQ(launches_for(40), launches_for(2));
    }
  }
}

TEST_F(Simulated, FusesOptimizersOnAnyDeviceThatCan) {
  const Tensor weight = torch::ones({3}, gpu()).requires_grad_();
  weight.mutable_grad() = torch::ones_like(weight);
  optim::Adam adam({weight});
  adam.step();
  const std::int64_t before = simulator::controls()->launches;
  adam.step();
  EXPECT_EQ(simulator::controls()->launches - before, 2);  // The step's count, and the update.
}

/// Its gradients are infinite in the batches 0 and 3. No op of its step is one that autocast changes.
struct Overflowing : Probe {
  Loss training_step(const Tensor& batch, const Step& step) override {
    const double factor = step.batch_idx % 3 == 0 && step.batch_idx < 4 ? 1e38 : 1;
    const Tensor inner = (image * (batch + 1)).sin().mean() * gain.to(batch.device());
    return (inner * 100 + (layer->bias - 1).abs()).sum() * factor;
  }

  Tensor image = register_parameter("image", numbers(24).view({2, 3, 2, 2}).contiguous(at::MemoryFormat::ChannelsLast));
  /// Not the module's, and so it stays on the CPU.
  Tensor gain = torch::ones({1}).requires_grad_();
};

std::vector<double> after_overflows(const TrainerOptions& options, const Seeing::Optimize& optimizer) {
  seed_everything(0);
  Overflowing model;
  model.optimization = [&] { return optimizer({model.image, model.gain, model.layer->bias}); };
  Trainer(options).fit(model, numbers_loader(6));
  return values(torch::cat({model.image.flatten(), model.gain, model.layer->bias}));
}

TEST_F(Cuda, SkipsTheStepsThatTheCpuSkipsAlsoWithParametersOnBoth) {
  std::vector<Seeing::Optimize> optimizers = every_optimizer();
  optimizers.push_back(with<optim::SGD>({.dampening = 0.5, .lr = 0.01, .momentum = 0.9}));
  optimizers.emplace_back([](const auto& all) { return optim::Adapter(std::make_shared<torch::optim::Adam>(all)); });
  const TrainerOptions scaled{.gradient_clip_val = 2, .max_epochs = 1, .precision = Precision::Mixed16};
  TrainerOptions on_cpu = quiet(scaled);
  on_cpu.accelerator = "cpu";
  for (const Seeing::Optimize& optimizer : optimizers) {
    EXPECT_THAT(after_overflows(on_gpu(scaled), optimizer),
                ::testing::Pointwise(DoubleNear(1e-4), after_overflows(on_cpu, optimizer)));
  }
}

}  // namespace
}  // namespace fulgur::test
