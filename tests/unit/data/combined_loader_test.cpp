#include <rapidcheck.h>

#include "support/mixing.h"

namespace fulgur::test {
namespace {

using ::testing::UnorderedElementsAreArray;
using torch::Tensor;

/// Within `rc::check`: any number from `low` to `high`.
std::int64_t any_from(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

Seen batches_of(const DataLoader<Mixed>& loader, std::int64_t epoch = 0) {
  Seen seen;
  for (const Mixed& batch : loader.epoch(epoch)) seen.push_back(contents_of(batch));
  return seen;
}

TEST(CombinedLoader, EachModeTakesRowsAndStreamsAlike) {
  const std::map<CombineMode, Seen> expected{
      {CombineMode::MinSize, {{{0, 1}, {0}}, {{2}, {1}}}},
      {CombineMode::MaxSizeCycle, {{{0, 1}, {0}}, {{2}, {1}}, {{0, 1}, {2}}}},
      {CombineMode::MaxSize, {{{0, 1}, {0}}, {{2}, {1}}, {{}, {2}}}},
      {CombineMode::Sequential, {{{0, 1}, {}}, {{2}, {}}, {{}, {0}}, {{}, {1}}, {{}, {2}}}}};
  for (const auto& [mode, batches] : expected) {
    const DataLoader<Mixed> rows = mixed(mode, {numbers_loader(3, 2), numbers_loader(3)});
    const DataLoader<Mixed> streams = mixed(mode, {{Counter(3), {.batch_size = 2}}, {Counter(3), {.num_workers = 1}}});
    EXPECT_EQ(rows.size(), batches.size());
    EXPECT_EQ(streams.size(), std::nullopt);
    for (const std::int64_t epoch : {0, 1}) {
      EXPECT_EQ(batches_of(rows, epoch), batches);
      EXPECT_EQ(batches_of(streams, epoch), batches);
    }
  }
}

struct Captioned {
  Tensor pixels;
  std::vector<std::string> captions;
};

TEST(CombinedLoader, JoinsLoadersOfDifferentTypes) {
  struct Both {
    Tensor plain;
    std::optional<Captioned> captioned;
  };
  const DataLoader captioned(Captioned{numbers(1), {"zero"}}, {});
  const std::tuple loaders(numbers_loader(2), captioned);
  std::vector<std::size_t> counts;
  for (const Both& batch : CombinedLoader<Both>(loaders, {.mode = CombineMode::MaxSize}).epoch(0))
    counts.push_back(batch.captioned ? batch.captioned->captions.size() : 0);
  EXPECT_THAT(counts, ElementsAre(1, 0));

  for (const auto& [plain, other] : CombinedLoader(loaders).epoch(0)) EXPECT_THAT(other.captions, ElementsAre("zero"));

  std::vector<std::size_t> turns;
  using Either = std::variant<Tensor, Captioned>;
  for (const Either& batch : CombinedLoader<Either>(loaders, {.mode = CombineMode::Sequential}).epoch(0))
    turns.push_back(batch.index());
  EXPECT_THAT(turns, ElementsAre(0, 0, 1));
}

TEST(CombinedLoader, LoadersShuffleApartUnlessGivenOneSeedAndAgainInEachCycle) {
  for (const std::optional<std::uint64_t> seed : {std::optional<std::uint64_t>(), {7}}) {
    const DataLoader loader(numbers(30), {.batch_size = 30, .seed = seed, .shuffle = true});
    const Seen seen = batches_of(mixed(CombineMode::MaxSizeCycle, {loader, loader, numbers_loader(3)}));
    EXPECT_EQ(seen[0][0] == seen[0][1], seed.has_value());
    EXPECT_EQ((std::set{seen[0][0], seen[1][0], seen[2][0]}).size(), 3);
    EXPECT_THAT(seen[2][0], UnorderedElementsAreArray(values(numbers(30))));
  }
}

TEST(CombinedLoader, BadUseIsExplained) {
  const std::tuple loaders(numbers_loader(1), numbers_loader(2));
  EXPECT_ERROR("nothing from loader 0", CombinedLoader(loaders, {.mode = CombineMode::MaxSize}).size());
  EXPECT_ERROR("std::optional", CombinedLoader(loaders, {.mode = CombineMode::Sequential}));
  EXPECT_ERROR("has room for one", CombinedLoader<Tensor>{loaders});
  EXPECT_ERROR("there are no loaders", mixed(CombineMode::MinSize, {}));
  const DataLoader empty(numbers(1), {.batch_size = 2, .drop_last = true});
  EXPECT_ERROR("loader 1 has no batches", mixed(CombineMode::MaxSize, {numbers_loader(1), empty}).size());
  EXPECT_ERROR("loader 1 has no batch when it starts over",
               batches_of(mixed(CombineMode::MaxSizeCycle, {numbers_loader(1), {Counter(0), {}}})));
}

TEST(CombinedLoader, TheStepTellsWhoseTurnItIsAlsoToARecording) {
  const auto train = [](bool capture) {
    struct Signed : Probe {
      Loss training_step(const Tensor& batch, const Step& step) override {
        return loss_on(step.dataloader_idx == 0 ? batch : -batch);
      }
    };
    seed_everything(1);
    Signed model;
    const DataLoader loader(numbers(9).sin(), {});
    Trainer(quiet({.capture = capture, .max_epochs = 2}))
        .fit(model, CombinedLoader<Tensor>(std::tuple(loader, loader), {.mode = CombineMode::Sequential}));
    return values(model.layer->weight);
  };
  std::vector<double> captured;
  EXPECT_THAT(stderr_of([&] { captured = train(true); }), Not(HasSubstr("warning")));
  EXPECT_EQ(captured, train(false));

  Probe model;
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  model.in_training = [&](const Tensor&, const Step& step) { steps.emplace_back(step.batch_idx, step.dataloader_idx); };
  const std::vector loaders{numbers_loader(1), numbers_loader(2)};
  Trainer(quiet({.max_epochs = 1})).fit(model, CombinedLoader<Tensor>(loaders, {.mode = CombineMode::Sequential}));
  EXPECT_THAT(steps, ElementsAre(Pair(0, 0), Pair(1, 1), Pair(2, 1)));
}

TEST(CombinedLoader, ASequenceIsEvaluatedAsItsLoadersAre) {
  using Either = std::variant<Tensor, Captioned>;
  using Place = std::pair<std::int64_t, std::int64_t>;
  struct Sorter : Module<Either, Place> {
    void test_step(const Either& batch, const Step&) override {
      log("kind", static_cast<double>(batch.index()), {.batch_size = 1});
    }
    Place predict_step(const Either&, const Step& step) override { return {step.dataloader_idx, step.batch_idx}; }
  } model;
  const std::tuple loaders(DataLoader(Counter(2), {}), DataLoader(Captioned{numbers(3), {"a", "b", "c"}}, {}));
  const CombinedLoader<Either> both(loaders, {.mode = CombineMode::Sequential});
  Trainer trainer(quiet({.limit_predict_batches = 2}));
  EXPECT_THAT(
      trainer.test(model, both, {.verbose = false}),
      ElementsAre(ElementsAre(Pair("kind/dataloader_idx_0", 0)), ElementsAre(Pair("kind/dataloader_idx_1", 1))));
  EXPECT_THAT(trainer.predict(model, both), ElementsAre(Pair(0, 0), Pair(0, 1), Pair(1, 0), Pair(1, 1)));
}

class Combining : public ::testing::Test {
 protected:
  /// Returns the batches that it trained on. It resumes from the file unless it is to save that.
  Seen fit(const DataLoader<Mixed>& loader, std::int64_t saves_after, TrainerOptions options = {.max_epochs = 2}) {
    Witness model(folder / "saved.ckpt", saves_after);
    seed_everything(1);
    said = stderr_of(
        [&] { Trainer(quiet(options)).fit(model, loader, {.ckpt_path = saves_after == 0 ? model.file : ""}); });
    weight = model.w.item<double>();
    return model.seen;
  }

  /// The batches up to a checkpoint and those of a run that resumes from it, in one epoch.
  Seen across_a_resume(const DataLoader<Mixed>& first, std::int64_t saves_after, const DataLoader<Mixed>& second) {
    Seen seen = fit(first, saves_after, {.max_epochs = 1});
    seen.resize(saves_after);
    std::ranges::move(fit(second, 0, {.max_epochs = 1}), std::back_inserter(seen));
    return seen;
  }

  Scratch folder;
  std::string said;
  double weight = 0;
};

TEST_F(Combining, AnyMixResumesExactlyAnywhere) {
  EXPECT_TRUE(rc::check([&] {
    const CombineMode mode = all_modes.at(any_from(0, 3));
    std::vector<std::tuple<Kind, std::int64_t, std::int64_t>> parts(any_from(1, 3));
    for (auto& part : parts) part = {all_kinds.at(any_from(0, 3)), any_from(1, 7), any_from(1, 3)};
    const auto make = [&] {
      std::vector<DataLoader<Tensor>> loaders;
      loaders.reserve(parts.size());
      for (const auto& [kind, count, size] : parts) loaders.push_back(loader_of(kind, count, size, any_from(0, 2)));
      return mixed(mode, loaders);
    };
    seed_everything(1);
    const auto saves_after = any_from(1, std::ssize(batches_of(make(), 0)) + std::ssize(batches_of(make(), 1)));
    const Seen straight = fit(make(), saves_after);
    const double expected = weight;
    RC_ASSERT(fit(make(), 0) == Seen(straight.begin() + saves_after, straight.end()));
    RC_ASSERT(weight == expected);
    RC_ASSERT(said.find("warning") == std::string::npos);
  }));
}

TEST_F(Combining, AnEndlessStreamLosesNoSampleBetweenEpochsOrRuns) {
  for (const std::int64_t workers : {0, 1}) {
    const auto make = [&] {
      return mixed(CombineMode::MinSize, {{Dealer(std::nullopt), {.num_workers = workers}}, numbers_loader(3)});
    };
    for (std::int64_t saves_after = 1; saves_after < 6; ++saves_after) {
      EXPECT_EQ(numbers_from(fit(make(), saves_after), 0), values(numbers(6)));
      EXPECT_EQ(numbers_from(fit(make(), 0), 0), values(numbers(6).slice(0, saves_after)));
    }
  }
}

TEST_F(Combining, AStreamIsNotReadPastTheLimit) {
  const auto stream = std::make_shared<Dealer>(std::nullopt);
  const auto loader = mixed(CombineMode::MaxSizeCycle, {numbers_loader(2), {stream, {.num_workers = 1}}});
  EXPECT_EQ(numbers_from(fit(loader, -1, {.limit_train_batches = 5, .max_epochs = 2}), 1), values(numbers(10)));
  EXPECT_EQ(stream->given, 10);
}

TEST_F(Combining, ABatchThatWasReadAheadIsSavedAndCombinationsNest) {
  using Inner = std::tuple<Tensor, Tensor>;
  struct Nested : Module<std::tuple<Inner, Tensor>> {
    Loss training_step(const BatchType& batch, const Step&) override {
      seen.push_back(values(torch::cat(AnyBatch(batch).tensors())));
      if (std::ssize(seen) == saves_after) context().request_checkpoint(file);
      return w.sum();
    }
    Optimization configure_optimizers() override { return optim::SGD({w}); }
    Tensor w = register_parameter("w", torch::zeros({1}));
    std::filesystem::path file;
    std::int64_t saves_after = 0;
    std::vector<std::vector<double>> seen;
  };
  const auto run = [&](Kind kind, std::int64_t saves_after) {
    const CombinedLoaderOptions cycling{.mode = CombineMode::MaxSizeCycle};
    const CombinedLoader inner(std::tuple(loader_of(kind, 2, 1), loader_of(Kind::Rows, 5, 2)), cycling);
    Nested model;
    model.file = folder / "saved.ckpt";
    model.saves_after = saves_after;
    Trainer(quiet({.max_epochs = 2}))
        .fit(model, CombinedLoader(std::tuple(inner, numbers_loader(7)), cycling),
             {.ckpt_path = saves_after == 0 ? model.file : ""});
    return model.seen;
  };
  for (const Kind kind : {Kind::Rows, Kind::Stream}) {
    for (std::int64_t saves_after = 1; saves_after < 9; ++saves_after) {
      const auto straight = run(kind, saves_after);
      EXPECT_THAT(
          stderr_of([&] { EXPECT_EQ(run(kind, 0), std::vector(straight.begin() + saves_after, straight.end())); }),
          Not(HasSubstr("warning")));
    }
  }
}

TEST_F(Combining, WithOtherBatchSizesOrAnotherModeEachLoaderGoesOnWithItsNextSample) {
  for (const Kind kind : {Kind::Rows, Kind::Stream}) {
    for (const CombineMode before : all_modes) {
      for (const CombineMode after : {CombineMode::MaxSize, CombineMode::Sequential}) {
        for (const std::int64_t size : {1, 2, 20}) {
          const Seen seen = across_a_resume(mixed(before, {loader_of(kind, 11, 2), loader_of(Kind::Rows, 13, 3)}), 3,
                                            mixed(after, {loader_of(kind, 11, size), loader_of(Kind::Rows, 13, 5)}));
          EXPECT_THAT(numbers_from(seen, 0), UnorderedElementsAreArray(values(numbers(11))));
          EXPECT_THAT(numbers_from(seen, 1), UnorderedElementsAreArray(values(numbers(13))));
        }
      }
    }
  }
}

TEST_F(Combining, NoChainOfResumesWithOtherSettingsSkipsOrRepeatsASample) {
  EXPECT_TRUE(rc::check([&] {
    const std::array counts{any_from(1, 12), any_from(1, 12)};
    const Kind kind = *rc::gen::element(Kind::Rows, Kind::Stream);
    Seen seen;
    for (bool is_over = false; !is_over;) {
      const auto loader = mixed(*rc::gen::element(CombineMode::MaxSize, CombineMode::Sequential),
                                {loader_of(kind, counts[0], any_from(1, 5), any_from(0, 1)),
                                 loader_of(Kind::Rows, counts[1], any_from(1, 5))});
      const std::int64_t batches = any_from(1, 3);
      Witness model(folder / "saved.ckpt", batches);
      Trainer trainer(quiet({.accumulate_grad_batches = any_from(1, 3), .max_epochs = 1}));
      stderr_of([&] { trainer.fit(model, loader, {.ckpt_path = seen.empty() ? "" : model.file}); });
      is_over = std::ssize(model.seen) < batches;
      std::ranges::move(model.seen | std::views::take(batches), std::back_inserter(seen));
    }
    for (std::size_t i = 0; i < counts.size(); ++i)
      RC_ASSERT(std::ranges::is_permutation(numbers_from(seen, i), values(numbers(counts.at(i)))));
  }));
}

TEST_F(Combining, SmallerBatchesDoNotCarryAResumedEpochPastItsLimit) {
  const auto with_size = [](std::int64_t size) { return mixed(CombineMode::MinSize, {numbers_loader(40, size)}); };
  const TrainerOptions options{.limit_train_batches = 5, .max_epochs = 2};
  fit(with_size(4), 3, options);
  EXPECT_EQ(numbers_from(fit(with_size(1), 0, options), 0), values(numbers(5)));
}

TEST_F(Combining, WhatCannotGoOnExactlyIsNamed) {
  const auto with = [](const DataLoader<Tensor>& other) {
    return mixed(CombineMode::MaxSizeCycle, {numbers_loader(8), other});
  };
  const Seen skipped = across_a_resume(with({Counter(3), {}}), 4, with({Counter(3), {}}));
  EXPECT_THAT(said, HasSubstr("a stream that saves no position"));
  EXPECT_EQ(skipped, batches_of(with(numbers_loader(3))));

  const Seen seen = across_a_resume(mixed(CombineMode::MinSize, {numbers_loader(8)}), 5, with({Dealer(3), {}}));
  EXPECT_THAT(said, HasSubstr("was a combination of (indexed data) when the checkpoint was saved, and is a "
                              "combination of (indexed data, a stream) now"));
  EXPECT_EQ(numbers_from(seen, 0), values(numbers(8)));

  across_a_resume(with(loader_of(Kind::Budget, 9, 1)), 2, with(loader_of(Kind::Budget, 9, 2)));
  EXPECT_THAT(said, HasSubstr("the batch sampler makes other batches"));
}

TEST_F(Combining, VirtualRanksShareEachLoaderAndResume) {
  const TrainerOptions options{.max_epochs = 1, .virtual_ranks = 3};
  const auto loader = mixed(CombineMode::MaxSize, {loader_of(Kind::Rows, 18, 2), loader_of(Kind::Ragged, 20, 1)});
  const Seen straight = fit(loader, 2, options);
  EXPECT_THAT(numbers_from(straight, 0), UnorderedElementsAreArray(values(numbers(18))));
  EXPECT_THAT(numbers_from(straight, 1), ::testing::IsSupersetOf(values(numbers(20))));
  EXPECT_EQ(fit(loader, 0, options), Seen(straight.begin() + 6, straight.end()));
}

}  // namespace
}  // namespace fulgur::test
