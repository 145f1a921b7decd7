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
