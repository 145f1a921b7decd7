#include <rapidcheck.h>

#include "support/mixing.h"

namespace fulgur::test {
namespace {

using ::testing::UnorderedElementsAreArray;
using torch::Tensor;
using IndexLists = std::vector<std::vector<std::int64_t>>;

struct FixedBatches : BatchSampler {
  explicit FixedBatches(IndexLists all, std::optional<std::int64_t> number = {})
      : lists(std::move(all)), promised(number) {}
  IndexLists batches(std::int64_t, const Epoch&) const override { return lists; }
  std::optional<std::int64_t> count(std::int64_t) const override { return promised; }

  IndexLists lists;
  std::optional<std::int64_t> promised;
};

TEST(TokenBudgetSampler, FillsBatchesFromTheLongestSamplesOn) {
  const Tensor lengths = torch::tensor({2, 6, 3, 2, 0, 3, 1});
  EXPECT_EQ(TokenBudgetSampler(lengths, {.max_tokens = 6}).batches(7, {}), (IndexLists{{1}, {2, 5}, {0, 3, 6}, {4}}));
  EXPECT_EQ(TokenBudgetSampler(lengths, {.max_samples = 4, .max_tokens = 99}).batches(7, {}),
            (IndexLists{{1, 2, 5, 0}, {3, 6, 4}}));
}

TEST(TokenBudgetSampler, KeepsTheBudgetAndDrawsEachSampleOnce) {
  EXPECT_TRUE(rc::check([](std::uint64_t seed) {
    const auto lengths = *rc::gen::container<std::vector<std::int64_t>>(rc::gen::inRange<std::int64_t>(0, 20));
    const std::int64_t budget = *rc::gen::inRange(20, 100);
    const TokenBudgetSampler sampler(torch::tensor(lengths, torch::kLong), {.max_tokens = budget, .shuffle = true});
    const IndexLists batches = sampler.batches(std::ssize(lengths), {.seed = seed});
    RC_ASSERT(std::ssize(batches) == *sampler.count(std::ssize(lengths)));
    std::vector<int> draws(lengths.size());
    for (const auto& batch : batches) {
      for (const std::int64_t index : batch) {
        ++draws[index];
        RC_ASSERT(lengths[index] * std::ssize(batch) <= budget);
      }
    }
    RC_ASSERT(draws == std::vector(lengths.size(), 1));
  }));
}

TEST(TokenBudgetSampler, ShufflingMakesOtherBatchesInEachEpoch) {
  const TokenBudgetSampler sampler(torch::arange(40) % 2 + 1, {.max_tokens = 8, .shuffle = true});
  EXPECT_EQ(sampler.batches(40, {.seed = 1}), sampler.batches(40, {.seed = 1}));
  EXPECT_THAT(sampler.batches(40, {.seed = 1}), Not(UnorderedElementsAreArray(sampler.batches(40, {.seed = 2}))));
}

TEST(BatchSampler, BadUseIsExplained) {
  const Tensor lengths = torch::tensor({2, 9});
  EXPECT_ERROR("max_tokens is 0", TokenBudgetSampler(lengths, {}));
  EXPECT_ERROR("sample 1 has 9 tokens, and max_tokens is 8", TokenBudgetSampler(lengths, {.max_tokens = 8}));
  EXPECT_ERROR("the length -2", TokenBudgetSampler(-lengths, {.max_tokens = 8}));
  EXPECT_ERROR("one integer a sample", TokenBudgetSampler(torch::ones({2}), {.max_tokens = 8}));
  const TokenBudgetSampler two(lengths, {.max_tokens = 9});
  EXPECT_ERROR("2 lengths for 3 samples", DataLoader(numbers(3), {.batch_sampler = two}).size());
  EXPECT_ERROR("use its own options", DataLoader(numbers(2), {.batch_sampler = two, .shuffle = true}));
  EXPECT_ERROR("Leave batch_size", DataLoader(numbers(2), {.batch_sampler = two, .batch_size = 2}));
  EXPECT_ERROR("a stream has no indices", DataLoader(Counter(2), {.batch_sampler = two}));
  const auto read_with = [](const FixedBatches& sampler) {
    DataLoader(numbers(2), {.batch_sampler = sampler}).epoch(0);
  };
  EXPECT_ERROR("gave index 2", read_with(FixedBatches({{0, 2}})));
  EXPECT_ERROR("batch 1 of the batch sampler is empty", read_with(FixedBatches(IndexLists{{0}, {}})));
  EXPECT_ERROR("don't override count()", read_with(FixedBatches({{0}}, 2)));
}

TEST(BatchSampler, ASampleThatComesTwiceIsDrawnAnew) {
  const Generated<> noise(1, [](const Draw& draw) { return torch::rand({1}, draw.generator()); });
  std::set<double> drawn;
  for (const Tensor& batch : DataLoader(noise, {.batch_sampler = FixedBatches({{0, 0}, {0}})}).epoch(0))
    std::ranges::copy(values(batch), std::inserter(drawn, drawn.end()));
  EXPECT_EQ(drawn.size(), 3);
}

class BatchSampling : public ::testing::Test {
 protected:
  using Lists = std::vector<std::vector<double>>;

  /// Returns the batches that it trained on. It resumes from the file unless it is to save that.
  Lists fit(const DataLoader<Tensor>& loader, std::int64_t saves_after, const TrainerOptions& options) {
    seed_everything(1);
    Probe model;
    Lists seen;
    model.in_training = [&](const Tensor& batch, const Step&) {
      seen.push_back(values(batch));
      if (std::ssize(seen) == saves_after) model.context().request_checkpoint(folder / "saved.ckpt");
    };
    const FitOptions from{.ckpt_path = saves_after == 0 ? folder / "saved.ckpt" : ""};
    said = stderr_of([&] { Trainer(quiet(options)).fit(model, loader, from); });
    return seen;
  }

  Scratch folder;
  std::string said;
};

TEST_F(BatchSampling, ResumesExactlyWhetherOrNotItsLengthIsKnown) {
  for (const Kind kind : {Kind::Budget, Kind::Ragged}) {
    for (const std::int64_t ranks : {1, 2}) {
      TrainerOptions options{.accumulate_grad_batches = 2, .max_epochs = 3};
      if (ranks > 1) options.virtual_ranks = ranks;
      for (std::int64_t batches = ranks; batches < 9; batches += ranks) {
        const Lists straight = fit(loader_of(kind, 12, 2), batches, options);
        EXPECT_EQ(fit(loader_of(kind, 12, 2, 2), 0, options), Lists(straight.begin() + batches, straight.end()));
        EXPECT_THAT(said, Not(HasSubstr("warning")));
      }
    }
  }
}

TEST_F(BatchSampling, AnotherBudgetOrKindOfLoaderIsNamedAndLeavesTheSameShareOfTheEpoch) {
  const auto with_budget = [](std::int64_t tokens) {
    const TokenBudgetSampler sampler(torch::ones({16}, torch::kLong), {.max_tokens = tokens});
    return DataLoader(numbers(16), {.batch_sampler = sampler});
  };
  const Lists rest{{12, 13, 14, 15}};
  fit(with_budget(2), 6, {.max_epochs = 1});
  EXPECT_EQ(fit(with_budget(4), 0, {.max_epochs = 1}), rest);
  EXPECT_THAT(said, HasSubstr("the batch sampler makes other batches"));
  EXPECT_EQ(fit(numbers_loader(16, 4), 0, {.max_epochs = 1}), rest);
  EXPECT_THAT(said,
              HasSubstr("was a loader with a batch sampler when the checkpoint was saved, and is a plain loader"));
}

TEST_F(BatchSampling, OverfittingRepeatsTheSameBatchesAndAnUnknownLengthTakesNoFraction) {
  const Lists seen = fit(loader_of(Kind::Budget, 30, 2), -1, {.max_epochs = 2, .overfit_batches = 1});
  EXPECT_THAT(seen, ElementsAre(seen.back(), seen.front()));
  Probe model;
  EXPECT_ERROR("has a batch sampler of unknown length",
               Trainer(quiet({.limit_train_batches = 0.5, .max_epochs = 1})).fit(model, loader_of(Kind::Ragged, 9, 1)));
}

}  // namespace
}  // namespace fulgur::test
