#include <atomic>
#include <latch>
#include <thread>

#include <rapidcheck.h>

#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
using Batches = std::vector<std::vector<double>>;

Batches read(const DataLoader<Tensor>& loader, std::int64_t epoch = 0) {
  Batches batches;
  for (const Tensor& batch : loader.epoch(epoch)) batches.push_back(values(batch));
  return batches;
}

Generated<> indices(std::int64_t size) {
  return {size, [](const Draw& draw) { return torch::full({1}, draw.index); }};
}

struct Labelled {
  Tensor x;
  int label;
};

TEST(DataLoader, RowsDatasetsAndStreamsBatchAlike) {
  for (const std::int64_t workers : {0, 3}) {
    for (const bool drop_last : {false, true}) {
      const DataLoaderOptions options{.batch_size = 2, .drop_last = drop_last, .num_workers = workers};
      const Batches expected = drop_last ? Batches{{0, 1}, {2, 3}} : Batches{{0, 1}, {2, 3}, {4}};
      EXPECT_EQ(read({numbers(5), options}), expected);
      EXPECT_EQ(read({indices(5), options}), expected);
      EXPECT_EQ(read({Counter(5), options}), expected);
      EXPECT_EQ(DataLoader(indices(5), options).size(), expected.size());
    }
  }
  EXPECT_EQ(DataLoader(Counter(5), {}).size(), std::nullopt);
}

TEST(DataLoader, ShufflingDependsOnSeedAndEpochAlone) {
  const DataLoader loader(numbers(30), {.batch_size = 30, .shuffle = true});
  seed_everything(1);
  const Batches first = read(loader, 0);
  const Tensor next_random = torch::rand({1});
  EXPECT_EQ(read(loader, 0), first);
  EXPECT_NE(read(loader, 1), first);
  EXPECT_THAT(first[0], ::testing::UnorderedElementsAreArray(values(numbers(30))));

  seed_everything(1);
  EXPECT_TRUE(torch::rand({1}).equal(next_random)) << "shuffling drew from the global generator";
  seed_everything(2);
  EXPECT_NE(read(loader, 0), first);
  EXPECT_EQ(read({numbers(30), {.batch_size = 30, .seed = 1, .shuffle = true}}), first);
}

TEST(DataLoader, AugmentationDoesNotDependOnWorkersOrBatchSize) {
  const auto all_samples = [](std::int64_t size, DataLoaderOptions options) {
    const Generated<> noisy(size, [](const Draw& draw) { return draw.index + torch::rand({1}, draw.generator()); });
    options.shuffle = true;
    std::vector<double> all;
    for (const auto& batch : read({noisy, options}, 3)) all.insert(all.end(), batch.begin(), batch.end());
    return all;
  };
  EXPECT_TRUE(rc::check([&](std::uint64_t seed) {
    const auto size = *rc::gen::inRange(0, 40);
    RC_ASSERT(all_samples(size, {.seed = seed}) == all_samples(size, {.batch_size = *rc::gen::inRange(1, 9),
                                                                      .num_workers = *rc::gen::inRange(0, 5),
                                                                      .prefetch_factor = *rc::gen::inRange(1, 4),
                                                                      .seed = seed}));
  }));
}

TEST(DataLoader, WorkersRunAtOnce) {
  std::latch all_working(3);
  const Generated<> meeting(3, [&](const Draw& draw) {
    all_working.arrive_and_wait();
    return torch::full({1}, draw.index);
  });
  EXPECT_EQ(read({meeting, {.num_workers = 3}}), (Batches{{0}, {1}, {2}}));
}

TEST(DataLoader, WorkersStayABoundedWayAhead) {
  std::atomic<std::int64_t> made = 0;
  const Generated<> counted(1000, [&](const Draw&) { return torch::full({1}, made++); });
  {
    auto batches = DataLoader(counted, {.num_workers = 2, .prefetch_factor = 3}).epoch(0);
    batches.begin();
    while (made < 7) std::this_thread::yield();
  }
  EXPECT_EQ(made, 7);
}

TEST(DataLoader, AWorkersExceptionReachesTheCallerAfterTheBatchesBeforeIt) {
  const Generated<> broken(10, [](const Draw& draw) {
    if (draw.index == 4) throw std::out_of_range("no sample 4");
    return torch::zeros({1});
  });
  int received = 0;
  const auto read_all = [&] {
    for ([[maybe_unused]] const Tensor& batch : DataLoader(broken, {.num_workers = 3}).epoch(0)) ++received;
  };
  EXPECT_THAT(read_all, ::testing::ThrowsMessage<std::out_of_range>("no sample 4"));
  EXPECT_EQ(received, 4);
}

TEST(DataLoader, CollationMayChangeTheType) {
  const Generated<std::string> words(3, [](const Draw& draw) { return std::string(draw.index + 1, 'x'); });
  const auto lengths = [](const std::vector<std::string>& samples) {
    return torch::tensor({std::ssize(samples), std::ssize(samples.back())});
  };
  EXPECT_EQ(read(DataLoader(words, {.batch_size = 2, .num_workers = 1}, lengths)), (Batches{{2, 2}, {1, 3}}));
}

TEST(DataLoader, WithoutABatchSizeSamplesAreBatches) {
  const auto ready = std::make_shared<Generated<Labelled>>(1, [](const Draw&) { return Labelled{numbers(4), 7}; });
  auto batches = DataLoader(ready, {.batch_size = std::nullopt}).epoch(0);
  EXPECT_EQ((*batches.begin()).x.sizes(), torch::IntArrayRef({4, 1}));
}

TEST(DataLoader, BadUseIsExplained) {
  const Generated<> ragged(2, [](const Draw& draw) { return torch::zeros({draw.index + 1}); });
  const Generated<Labelled> labelled(2, [](const Draw&) { return Labelled{numbers(1), 7}; });
  EXPECT_ERROR("shapes [1] and [2]", read({ragged, {.batch_size = 2}}));
  EXPECT_ERROR("a sample holds a int", DataLoader(labelled, {}).epoch(0).begin());
  EXPECT_ERROR("these hold a int", DataLoader(Labelled{numbers(1), 7}, {}));
  EXPECT_ERROR("has 2 rows and another 3", DataLoader(std::pair(numbers(2), numbers(3)), {}));
  EXPECT_ERROR("hold no tensor", DataLoader(Tensor(), {}));
  EXPECT_ERROR("batch_size is 0", DataLoader(numbers(1), {.batch_size = 0}));
  EXPECT_ERROR("a stream has no indices", DataLoader(Counter(1), {.shuffle = true}));
  EXPECT_ERROR("is null", DataLoader(std::shared_ptr<Counter>(), {}));
}

TEST(WeightedRandomSampler, DrawsInProportion) {
  const WeightedRandomSampler sampler(torch::tensor({0., 1., 3., 0.}), {.num_samples = 4000});
  const Tensor drawn = torch::tensor(read({numbers(4), {.batch_size = 4000, .sampler = sampler, .seed = 1}})[0]);
  EXPECT_THAT(values(drawn.to(torch::kLong).bincount({}, 4)),
              ElementsAre(0, DoubleNear(1000, 100), DoubleNear(3000, 100), 0));
}

TEST(WeightedRandomSampler, WithoutReplacementDrawsHeavySamplesFirst) {
  const WeightedRandomSampler sampler(torch::tensor({1., 0., 3.}), {.num_samples = 2, .replacement = false});
  int heavy_first = 0;
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    const auto drawn = sampler.indices(3, {.seed = seed});
    ASSERT_THAT(drawn, ::testing::UnorderedElementsAre(0, 2));
    heavy_first += drawn[0] == 2 ? 1 : 0;
  }
  EXPECT_NEAR(heavy_first, 3000, 100);
}

TEST(WeightedRandomSampler, BadUseIsExplained) {
  const WeightedRandomSampler two(torch::ones({2}));
  EXPECT_ERROR("weight 1 is -1", WeightedRandomSampler(torch::tensor({1., -1.})));
  EXPECT_ERROR("all weights are 0", WeightedRandomSampler(torch::zeros({2})));
  EXPECT_ERROR("allow replacement", WeightedRandomSampler(torch::tensor({1., 0.}), {.replacement = false}));
  EXPECT_ERROR("2 weights for 3 samples", DataLoader(numbers(3), {.sampler = two}).size());
  EXPECT_ERROR("Set only one", DataLoader(numbers(2), {.sampler = two, .shuffle = true}));
}

TEST(TorchLoader, StartsOverAfterAnUnfinishedPassWithWorkers) {
  namespace td = torch::data;
  const DataLoader loader(td::make_data_loader<td::samplers::SequentialSampler>(
      td::datasets::TensorDataset(numbers(50)).map(td::transforms::Stack<td::TensorExample>()),
      td::DataLoaderOptions(2).workers(2)));
  EXPECT_THAT(values((*loader.epoch(0).begin()).data), ElementsAre(0, 1));
  std::vector<Tensor> all;
  for (const td::TensorExample& batch : loader.epoch(1)) all.push_back(batch.data);
  EXPECT_EQ(values(torch::cat(all)), values(numbers(50)));
}

}  // namespace
}  // namespace fulgur::test
