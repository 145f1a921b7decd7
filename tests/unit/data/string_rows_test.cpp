#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
using Strings = std::vector<std::string>;

struct WithIds {
  Tensor x;
  Strings ids;
  std::optional<Strings> absent{};
  Strings unused{};
};

Strings ids_for(const Tensor& rows) {
  Strings ids;
  for (const double number : values(rows)) ids.push_back(c10::str("00", number, 'x'));
  return ids;
}

WithIds rows_with_ids(std::int64_t count) { return {numbers(count), ids_for(numbers(count))}; }

TEST(StringRows, StayWithTheirTensorsInBatchesAndSplits) {
  const Generated<WithIds> samples(9, [](const Draw& draw) {
    const Tensor x = torch::full({1}, draw.index);
    return WithIds{x, ids_for(x)};
  });
  const DataLoaderOptions options{.batch_size = 4, .num_workers = 2, .shuffle = true};
  const auto [first, second] = random_split(rows_with_ids(18), {9, 9});
  for (const auto& loader : {DataLoader(first, options), DataLoader(second, options), DataLoader(samples, options)}) {
    std::size_t count = 0;
    for (const WithIds& batch : loader.epoch(0)) {
      EXPECT_EQ(batch.ids, ids_for(batch.x));
      EXPECT_THAT(batch.unused, IsEmpty());
      count += batch.ids.size();
    }
    EXPECT_EQ(count, 9);
  }
}

TEST(StringRows, BadUseIsExplained) {
  EXPECT_ERROR("have 3 rows, and a vector beside them has 2 strings", DataLoader(WithIds{numbers(3), {"a", "b"}}, {}));
  const Generated<WithIds> two_each(2, [](const Draw&) { return rows_with_ids(2); });
  EXPECT_ERROR("has 2 strings rather than 1", DataLoader(two_each, {}).epoch(0).begin());
}

TEST(StringRows, AreWrittenWithThePredictions) {
  struct Echo : Module<WithIds, WithIds> {
    WithIds predict_step(const WithIds& batch, const Step&) override { return batch; }
  } model;
  const Scratch folder;
  Trainer trainer(quiet());
  trainer.add<PredictionWriter>({.dirpath = folder.path()});
  EXPECT_THAT(trainer.predict(model, DataLoader(rows_with_ids(3), {.batch_size = 2})).at(1).ids, ElementsAre("002x"));
  const State written = load_file(folder / "predictions-0-000000.pt");
  EXPECT_THAT(written.items().at(1).as<Strings>(), ElementsAre("000x", "001x"));
}

TEST(DataLoaders, TakeACollateFunctionInPlace) {
  const Generated<std::string> words(3, [](const Draw& draw) { return std::string(draw.index + 1, 'x'); });
  const auto longest = [](const Strings& samples) { return torch::full({1}, std::ssize(samples.back())); };
  Probe model;
  std::vector<double> seen;
  model.in_evaluation = [&](const Tensor& batch, const Step&) { seen.push_back(batch.item<double>()); };
  Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
  trainer.fit(model, numbers_loader(1), {words, {.batch_size = 2}, longest});
  trainer.test(model, {words, {.batch_size = 3}, longest}, {.verbose = false});
  EXPECT_THAT(seen, ElementsAre(2, 3, 3));
}

}  // namespace
}  // namespace fulgur::test
