#include "support/mixing.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// Rank 0's folder, for all.
struct SharedFolder {
  explicit SharedFolder(Group all) : group(std::move(all)), file(group.broadcast(own / "saved.ckpt")) {}
  ~SharedFolder() { group.barrier(); }

  Group group;
  Scratch own;
  std::filesystem::path file;
};

std::vector<double> numbers_of_all(const Group& group, const Seen& seen, std::size_t loader) {
  std::vector<double> all;
  for (const auto& own : group.all_gather(numbers_from(seen, loader))) all.insert(all.end(), own.begin(), own.end());
  return all;
}

TEST(RankLoaders, CombinationsOfUnevenLengthsStayInStepAndResumeExactly) {
  const SharedFolder folder(Trainer(on_ranks(2)).group());
  for (const CombineMode mode : all_modes) {
    for (const Kind kind : all_kinds) {
      const auto fit = [&](std::int64_t saves_after) {
        Witness model(folder.file, saves_after);
        const auto loader = mixed(mode, {loader_of(kind, 9, 2, saves_after % 2), loader_of(Kind::Stream, 7, 1)});
        Trainer(on_ranks(2, {.max_epochs = 2})).fit(model, loader, {.ckpt_path = saves_after == 0 ? folder.file : ""});
        return std::pair(model.seen, values(model.w));
      };
      for (const std::int64_t saves_after : {1, 2, 3}) {
        const auto [straight, weight] = fit(saves_after);
        expect_same_on_all(folder.group, weight);
        EXPECT_THAT(fit(0), Pair(Seen(straight.begin() + saves_after, straight.end()), weight));
      }
    }
  }
}

TEST(RankLoaders, EachLoaderIsShardedAndGoesOnWithItsNextSampleOnOtherRanks) {
  const SharedFolder folder(Trainer(on_ranks(2)).group());
  for (const Kind kind : {Kind::Rows, Kind::Budget, Kind::Stream}) {
    const auto loader = [&] {
      return mixed(CombineMode::MaxSize, {loader_of(kind, 24, 2), loader_of(Kind::Rows, 14, 1)});
    };
    Witness first(folder.file, 2);
    Trainer(on_ranks(2, {.max_epochs = 1})).fit(first, loader());
    first.seen.resize(2);
    Witness second;
    Trainer(on_ranks(1, {.max_epochs = 1})).fit(second, loader(), {.ckpt_path = folder.file});
    for (const auto& [index, count] : {std::pair(0, 24), {1, 14}}) {
      std::vector<double> all = numbers_of_all(folder.group, first.seen, index);
      std::ranges::copy(numbers_from(second.seen, index), std::back_inserter(all));
      EXPECT_THAT(all, ::testing::UnorderedElementsAreArray(values(numbers(count))));
    }
  }
}

TEST(RankLoaders, CombinationsOfEachRanksOwnDataResumeExactly) {
  const SharedFolder folder(Trainer(on_ranks(2)).group());
  const std::int64_t extra = folder.group.rank();
  for (const CombineMode mode : all_modes) {
    for (const Kind kind : all_kinds) {
      const auto fit = [&](std::int64_t saves_after) {
        Witness model(folder.file, saves_after);
        const auto loader = mixed(mode, {loader_of(kind, 5 + 3 * extra, 1), loader_of(Kind::Rows, 6 - extra, 2)});
        Trainer(on_ranks(2, {.max_epochs = 2, .use_distributed_sampler = false}))
            .fit(model, loader, {.ckpt_path = saves_after == 0 ? folder.file : ""});
        return std::pair(model.seen, values(model.w));
      };
      const auto [straight, weight] = fit(2);
      EXPECT_THAT(fit(0), Pair(Seen(straight.begin() + 2, straight.end()), weight));
    }
  }
}

TEST(RankLoaders, ABatchSamplersBatchesAreDealtOutAndTheFirstRepeated) {
  const TokenBudgetSampler sampler(torch::tensor({1, 4, 2, 2}), {.max_tokens = 4});
  const DataLoader loader(numbers(4), {.batch_sampler = sampler});
  using Lists = std::vector<std::vector<double>>;
  Probe model;
  Lists trained;
  Lists validated;
  model.in_training = [&](const Tensor& batch, const Step&) { trained.push_back(values(batch)); };
  model.in_evaluation = [&](const Tensor& batch, const Step&) { validated.push_back(values(batch)); };
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  trainer.fit(model, loader, loader);
  EXPECT_THAT(trainer.group().all_gather(trained), ElementsAre(Lists{{1}, {0}}, Lists{{2, 3}, {1}}));
  EXPECT_THAT(trainer.group().all_gather(validated), ElementsAre(Lists{{1}, {0}}, Lists{{2, 3}}));
}

TEST(RankLoaders, ACombinationPredictsAsInOneProcess) {
  for (const CombineMode mode : all_modes) {
    for (const Kind kind : all_kinds) {
      const auto loader = mixed(mode, {loader_of(kind, 3, 2, 1), loader_of(Kind::Rows, 7, 1)});
      Witness model;
      const Seen shared = Trainer(on_ranks(3)).predict(model, loader);
      EXPECT_EQ(shared, Trainer(on_ranks(1)).predict(model, loader));
    }
  }
}

TEST(RankLoaders, PredictionsComeBackWithTheirIds) {
  using Rows = std::pair<Tensor, std::vector<std::string>>;
  struct Echo : Module<Rows, Rows> {
    Rows predict_step(const Rows& batch, const Step&) override { return batch; }
  } model;
  const Rows rows{numbers(5), {"007", "", "é", "a,b", "last"}};
  std::vector<std::string> ids;
  for (const Rows& batch : Trainer(on_ranks(2)).predict(model, DataLoader(rows, {.batch_size = 2}))) {
    EXPECT_EQ(values(batch.first).front(), ids.size());
    ids.insert(ids.end(), batch.second.begin(), batch.second.end());
  }
  EXPECT_EQ(ids, rows.second);
}

TEST(Ranks, SayWhenTheirOwnDataIsUnequal) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1, .use_distributed_sampler = false}));
  Probe model;
  const std::string said = stderr_of([&] { trainer.fit(model, numbers_loader(trainer.is_global_zero() ? 8 : 3)); });
  EXPECT_EQ(trainer.global_step(), 3);
  EXPECT_EQ(said.find("3 batches, and another rank has 8") != std::string::npos, trainer.is_global_zero()) << said;
}

}  // namespace
}  // namespace fulgur::test
