// No number depends on how the samples were divided among the ranks.

#include "support/counting.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// How often all ranks together have trained on each of the numbers below `count`.
std::vector<double> times_seen(Trainer& trainer, const DataLoader<Tensor>& loader, std::int64_t count) {
  Probe model;
  const Tensor seen = torch::zeros({count});
  model.in_training = [&](const Tensor& batch, const Step&) { seen[batch.item<int>()].add_(1); };
  trainer.fit(model, loader);
  return values(trainer.group().all_reduce(seen));
}

TEST(Division, EpochValuesAreReducedUnlessThatIsTurnedOff) {
  Trainer trainer(on_ranks(2));
  Probe model;
  model.in_evaluation = [&](const Tensor& batch, const Step&) {
    model.log("all", batch.mean());
    model.log("own", batch.mean(), {.sync_dist = false});
  };
  const Scalars result = trainer.validate(model, numbers_loader(7), {.verbose = false}).at(0);
  EXPECT_EQ(result.at("all"), 3);
  EXPECT_EQ(trainer.validate(model, numbers_loader(2), {.verbose = false}).at(0).at("own"), trainer.global_rank());
}

TEST(Division, LoadersWithSeedsOfTheirOwnShareOneOrder) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  const DataLoader<Tensor> loader(numbers(32), {.seed = 10 + trainer.global_rank(), .shuffle = true});
  EXPECT_THAT(times_seen(trainer, loader, 32), ::testing::Each(1));
}

TEST(Division, ALoaderOfLibTorchShufflesAlikeOnAll) {
  struct Numbers : torch::data::Dataset<Numbers, Tensor> {
    Tensor get(std::size_t index) override { return torch::full({1}, static_cast<double>(index)); }
    std::optional<std::size_t> size() const override { return 32; }
  };
  const torch::data::transforms::BatchLambda<std::vector<Tensor>, Tensor> stack(
      [](const std::vector<Tensor>& rows) { return torch::stack(rows); });
  Trainer trainer(on_ranks(2, {.max_epochs = 2}));
  EXPECT_THAT(times_seen(trainer, DataLoader(torch::data::make_data_loader(Numbers().map(stack), 1)), 32),
              ::testing::Each(2));
}

TEST(Division, RanksWithOtherRowsAreRefused) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  Probe model;
  const DataLoader<Tensor> loader(numbers(8).roll(trainer.global_rank()), {});
  EXPECT_ERROR("has other rows on rank 1", trainer.fit(model, loader));
  std::_Exit(HasFailure() ? 1 : 0);
}

TEST(Division, RanksWithOtherSplitsAreRefused) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  Probe model;
  const auto [train, val] = random_split(numbers(8), {4, 4}, {.seed = trainer.global_rank()});
  EXPECT_ERROR("random_split with different seeds", trainer.fit(model, DataLoader<Tensor>(train, {})));
  std::_Exit(HasFailure() ? 1 : 0);
}

TEST(Division, HalfAWeightedStepGoesOnWithMoreRanks) {
  // Four ones come before the save, and four zeros after it.
  const Tensor rows = torch::cat({torch::ones({4}), torch::zeros({4})});
  Trainer two(on_ranks(2, {.accumulate_grad_batches = 2, .max_epochs = 1}));
  const Scratch scratch;
  const std::filesystem::path half = two.group().broadcast((scratch / "half.ckpt").string());
  const auto fit = [&](Trainer& trainer, const FitOptions& options) {
    Counting model;
    model.loss = [&](const Tensor& batch, const Step& step) -> Loss {
      if (step.batch_idx == 0 && options.ckpt_path.empty()) model.context().request_checkpoint(half);
      return {-model.w.sum() * batch.mean(), static_cast<double>(batch.size(0))};
    };
    trainer.fit(model, DataLoader<Tensor>(rows, {.batch_size = &trainer == &two ? 2 : 1}), options);
    return model.value();
  };
  EXPECT_EQ(fit(two, {}), 0.5);
  Trainer four(on_ranks(2, {.accumulate_grad_batches = 2, .max_epochs = 1, .virtual_ranks = 4}));
  EXPECT_EQ(fit(four, {.ckpt_path = half}), 0.5);
  two.group().barrier();
}

}  // namespace
}  // namespace fulgur::test
