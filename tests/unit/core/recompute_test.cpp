#include <ATen/CPUGeneratorImpl.h>

#include "support/blocks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

TEST(Recompute, TrainsToTheSameBits) {
  for (const Precision precision : {Precision::True32, Precision::MixedBf16}) {
    const auto fit = [&](bool recomputes) {
      seed_everything(1);
      Blocks model;
      model.recomputes = recomputes;
      Trainer(quiet({.accumulate_grad_batches = 2,
                     .deterministic = Deterministic::Warn,
                     .max_epochs = 2,
                     .precision = precision}))
          .fit(model, Blocks::loader(12), Blocks::loader(3));
      return std::pair(all_values(state_dict(model)), values(torch::rand({1})));
    };
    EXPECT_EQ(fit(true), fit(false));
  }
}

TEST(Recompute, NestsAndTakesSeveralInputsAndOutputsAndSecondGradients) {
  const auto gradients = [](bool recomputes) {
    torch::manual_seed(1);
    const auto block = std::make_shared<Block>();
    const auto both = [&](const Tensor& x, const std::vector<Tensor>& others, double scale) {
      const Tensor inner = recomputes ? recompute(block, x.tanh()) : block->forward(x.tanh());
      return std::tuple(inner.sin() * others[0], (x * scale + others[1]).exp());
    };
    const Tensor x = torch::randn({4, 5}).requires_grad_();
    const std::vector others{torch::randn({5}), torch::randn({5}).requires_grad_()};
    const auto [first, second] = recomputes ? recompute(*block, both, x, others, 0.5) : both(x, others, 0.5);
    torch::autograd::grad({(first * second).sum()}, {x}, {}, true, /*create_graph=*/true)[0].square().sum().backward();
    return std::vector{values(x.grad()), values(others[1].grad()), values(block->up->weight.grad()),
                       all_values(state_dict(*block))};
  };
  EXPECT_EQ(gradients(true), gradients(false));
}

TEST(Recompute, UpdatesAWideBatchNormOnce) {
  torch::nn::BatchNorm1d plain(20'000);
  torch::nn::BatchNorm1d recomputed(20'000);
  const Tensor x = torch::randn({3, 20'000});
  plain(x).sum().backward();
  recompute(recomputed, x).sum().backward();
  EXPECT_TRUE(recomputed->running_mean.equal(plain->running_mean));
}

TEST(Recompute, UpdatesALargeBufferOnceAlsoThroughData) {
  const auto outcome = [](bool recomputes) {
    torch::nn::Module block;
    const Tensor scale = block.register_parameter("scale", torch::ones({}));
    const Tensor codes = block.register_buffer("codes", torch::zeros({512, 64}));
    const auto forward = [&](const Tensor& x) {
      Tensor loss = (x * scale - codes[0].clone()).square().mean();
      codes.data().lerp_(x.expand_as(codes), 0.5);
      return loss;
    };
    (recomputes ? recompute(block, forward, torch::ones({64})) : forward(torch::ones({64}))).backward();
    return std::pair(values(codes[0]), values(scale.grad()));
  };
  EXPECT_EQ(outcome(true), outcome(false));
}

TEST(Recompute, TakesABlockThatReturnsADerivative) {
  torch::nn::Module block;
  const Tensor p = block.register_parameter("p", torch::ones({}));
  const auto force = [&](const Tensor& x) { return torch::autograd::grad({(p * x).sin()}, {x}, {}, true, true)[0]; };
  recompute(block, force, torch::ones({}).requires_grad_()).backward();
  EXPECT_NEAR(p.grad().item<double>(), std::cos(1.0) - std::sin(1.0), 1e-6);
}

TEST(Recompute, RefusesABlockThatOverwritesWhatItsGradientNeeds) {
  const torch::nn::Module none;
  const auto forward = [](const Tensor& x) { return x.sigmoid().add_(x); };
  EXPECT_ERROR("in place that its gradient needs",
               recompute(none, forward, torch::ones({1}).requires_grad_()).sum().backward());
}

TEST(Recompute, RefusesABlockThatDrawsOrReadsOtherNumbersTheSecondTime) {
  const torch::nn::Module none;
  const Tensor x = torch::ones({8, 30, 64}).requires_grad_();
  const at::Generator own = at::detail::createCPUGenerator(1);
  const auto noisy = [&](const Tensor& h) { return h * torch::rand(h.sizes(), own); };
  EXPECT_ERROR("another result the second time", recompute(none, noisy, x).sum().backward());
  double temperature = 1;
  const Tensor result = recompute(none, [&](const Tensor& h) { return (h / temperature).tanh(); }, x);
  temperature = 2;
  EXPECT_ERROR("another result the second time", result.sum().backward());
}

TEST(Recompute, RefusesAWeightThatHasChanged) {
  const auto block = std::make_shared<Block>();
  const Tensor result = recompute(block, torch::randn({4, 5}));
  block->up->bias.detach().add_(1);
  EXPECT_ERROR("a weight of the module was changed", result.sum().backward());
}

TEST(Recompute, RefusesABlockThatWouldGiveOtherActivations) {
  const torch::nn::Module none;
  const Tensor x = torch::ones({2}).requires_grad_() * 1;
  const Tensor result = recompute(none, [](const Tensor& input) { return input.sin(); }, x);
  x.add_(1);
  EXPECT_ERROR("changed in place", result.sum().backward());
  int calls = 0;
  const auto fickle = [&](const Tensor& input) { return ++calls == 1 ? input.sin() : input.sin().sin(); };
  EXPECT_ERROR("something else the second time", recompute(none, fickle, x).sum().backward());
}

}  // namespace
}  // namespace fulgur::test
