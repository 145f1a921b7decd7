#include <thread>

#include "base/clock.h"
#include "libtorch/crowding.h"
#include "support/models.h"
#include "unit/kernels/comparison.h"

namespace fulgur::test {
namespace {

bool is_tuned() {
  const Tensor x = torch::ones({3});
  const std::int64_t before = detail::overrides_used();
  x.tanh();
  return detail::overrides_used() > before;
}

class TunedKernels : public testing::Test {
  void SetUp() override {
    if (detail::describe_kernels(true) == "libtorch") GTEST_SKIP() << "there are no tuned kernels";
  }
};

TEST_F(TunedKernels, AreForTheTrainersThreadAndItsCallsAlone) {
  for (const Kernels kernels : {Kernels::Tuned, Kernels::Libtorch}) {
    Probe model;
    int steps = 0;
    model.in_evaluation = model.in_training = [&](const Tensor&, const Step&) {
      ++steps;
      EXPECT_EQ(is_tuned(), kernels == Kernels::Tuned);
      std::jthread([] { EXPECT_FALSE(is_tuned()); }).join();
    };
    Trainer trainer(quiet({.kernels = kernels, .max_epochs = 1}));
    trainer.fit(model, numbers_loader(1));
    trainer.test(model, numbers_loader(1));
    EXPECT_FALSE(is_tuned());
    Trainer guest(quiet({.kernels = kernels}));
    auto training = guest.start(model);
    training.step(numbers(1));
    EXPECT_FALSE(is_tuned());
    training.finish();
    EXPECT_EQ(steps, 3);
  }
}

// Or else the number of workers would change the bits.
TEST_F(TunedKernels, AreNotForDataSets) {
  Probe model;
  const Generated<> samples(2, [](const Draw&) { return torch::full({1}, is_tuned() ? 1. : 0.); });
  model.in_training = [](const Tensor& batch, const Step&) { EXPECT_EQ(batch.item<double>(), 0); };
  Trainer(quiet({.max_epochs = 1})).fit(model, DataLoader(samples, {.batch_size = 1}));
}

// A replay's result has its size from the start, whatever the recorded step's had.
TEST_F(TunedKernels, ResizeAnEmptyResult) {
  const auto kernels = detail::use_kernels(true);
  const Tensor x = torch::randn({30, 200});
  Tensor out = torch::empty({0});
  EXPECT_TRUE(torch::tanh_out(out, x.t()).equal(x.t().tanh()));
  EXPECT_EQ(out.strides(), x.t().strides());
  out = torch::empty({0});
  EXPECT_TRUE(torch::mm_out(out, x, x.t()).equal(x.mm(x.t())));
}

TEST_F(TunedKernels, LeaveToLibTorchAResultThatDoesNotFit) {
  const auto kernels = detail::use_kernels(true);
  const Tensor x = torch::arange(1., 41.).view({2, 20});
  const Tensor roots = x.to(torch::kDouble).sqrt();
  for (Tensor out : {torch::empty({20, 2}).t(), torch::empty({2, 20}, torch::kDouble)})
    EXPECT_TRUE(torch::sqrt_out(out, x).to(torch::kDouble).allclose(roots));
  Tensor overlapping = x.view(-1).slice(0, 1);
  EXPECT_THROW(torch::sqrt_out(overlapping, x.view(-1).slice(0, 0, -1)), c10::Error);
  EXPECT_TRUE(torch::_neg_view(x).relu().eq(0).all().item<bool>());
}

auto conv(int inputs, int size, int stride = 1, int groups = 1) {
  return torch::nn::Conv2d(torch::nn::Conv2dOptions(inputs, 32, size).padding(size / 2).stride(stride).groups(groups));
}

/// It has most kinds of layer that have a kernel.
struct Mixed : Probe {
  Loss training_step(const Tensor& batch, const Step&) override {
    const Tensor images = upsample_nearest2d(max_pool2d(front->forward(batch), 2), {12, 12});
    const Tensor tokens = back->forward(images).flatten(2).mT().contiguous().unsqueeze(1);
    const Tensor scores = head(scaled_dot_product_attention(tokens, tokens, tokens)).flatten(0, 2);
    return cross_entropy_loss(scores, torch::arange(scores.size(0)) % 500);
  }
  Optimization configure_optimizers() override { return optim::AdamW(parameters()); }

  torch::nn::Sequential front = register_module(
      "front", torch::nn::Sequential(conv(3, 1), torch::nn::BatchNorm2d(32), torch::nn::SiLU(), conv(32, 3)));
  torch::nn::Sequential back = register_module(
      "back", torch::nn::Sequential(conv(32, 3, 1, 32), torch::nn::Dropout(0.1), conv(32, 3, 2), torch::nn::GELU()));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(32, 500));
};

TEST_F(TunedKernels, GiveTheSameBitsAgainCapturedOrNotAndNearlyLibTorchs) {
  for (const std::int64_t threads : {1, 2}) {
    const auto outputs = [&](TrainerOptions options) {
      seed_everything(1);
      Mixed model;
      options.max_epochs = 1;
      options.num_threads = threads;
      Trainer(quiet(options)).fit(model, DataLoader(torch::randn({80, 3, 12, 12}), {.batch_size = 4}));
      return model.head(torch::ones({32}));
    };
    const Tensor first = outputs({});
    EXPECT_TRUE(outputs({}).equal(first));
    EXPECT_EQ(stderr_of([&] { EXPECT_TRUE(outputs({.capture = true}).equal(first)); }), "");
    EXPECT_TRUE(outputs({.kernels = Kernels::Libtorch}).allclose(first, 0, 1e-4));
  }
}

TEST_F(TunedKernels, GiveTheSameBitsOnBusyCores) {
  at::set_num_threads(3);
  const auto kernels = detail::use_kernels(true);
  const auto gradients = [] {
    seed_everything(1);
    Mixed model;
    return torch::autograd::grad({model.front->forward(torch::randn({40, 3, 12, 12})).square().sum()},
                                 model.front->parameters());
  };
  const Tensors on_idle_cores = gradients();
  detail::Crowding& crowding = detail::Crowding::get();
  crowding.end();
  const double later = detail::now() + 1000;
  crowding.note_wait(0.5, later);
  EXPECT_FALSE(crowding.is_crowded(later));
  for (int stall = 0; stall < 2; ++stall) crowding.note_wait(0.004, later);
  EXPECT_TRUE(crowding.is_crowded(later));
  EXPECT_TRUE(std::ranges::equal(gradients(), on_idle_cores, &Tensor::equal));
  EXPECT_FALSE(crowding.is_crowded(later + 2));
  crowding.end();
}

}  // namespace
}  // namespace fulgur::test
