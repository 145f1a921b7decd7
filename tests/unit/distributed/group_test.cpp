#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

struct Parcel {
  std::map<std::string, Tensor> tensors;
  std::optional<int> maybe;
  std::vector<bool> flags;
  std::pair<std::string, double> pair;
  State state;
};

TEST(Group, OfOneNeedsNoJob) {
  const Group alone;
  alone.barrier();
  EXPECT_THAT(alone.all_gather(3), ElementsAre(3));
  EXPECT_EQ(alone.broadcast(std::string("x")), "x");
  EXPECT_EQ(alone.all_reduce(2.5, Reduce::Mean), 2.5);
  EXPECT_ERROR("the root is 1", alone.broadcast(0, 1));
}

TEST(Group, CarriesValuesOfAnyShapeAndSize) {
  const Group group = Trainer(on_ranks(3)).group();
  const std::int64_t rank = group.rank();
  const auto parcels = group.all_gather(Parcel{{{"rows", numbers(1000 * rank)}},
                                               rank == 1 ? std::optional(7) : std::nullopt,
                                               {true, rank == 2},
                                               {"é", rank},
                                               State::Dict{{"rank", rank}}});
  ASSERT_EQ(parcels.size(), 3);
  EXPECT_TRUE(parcels[2].tensors.at("rows").equal(numbers(2000)));
  EXPECT_EQ(parcels[0].tensors.at("rows").numel(), 0);
  EXPECT_EQ(parcels[1].maybe, 7);
  EXPECT_EQ(parcels[2].maybe, std::nullopt);
  EXPECT_THAT(parcels[2].flags, ElementsAre(true, true));
  EXPECT_THAT(parcels[1].pair, Pair("é", 1));
  EXPECT_EQ(parcels[2].state.at("rank").as<int>(), 2);
  EXPECT_TRUE(group.broadcast(rank == 2 ? numbers(5000) : Tensor(), 2).equal(numbers(5000)));
}

TEST(Group, ReducesViewsAndIntegers) {
  const Group group = Trainer(on_ranks(2)).group();
  const Tensor matrix = torch::arange(6).view({3, 2}) + group.rank();
  EXPECT_THAT(values(group.all_reduce(matrix.select(1, 0))), ElementsAre(1, 5, 9));
  EXPECT_THAT(values(group.all_reduce(matrix[0], Reduce::Mean)), ElementsAre(0.5, 1.5));
  EXPECT_THAT(values(group.all_reduce(matrix[0] > 0, Reduce::Min)), ElementsAre(0, 1));
  EXPECT_EQ(group.all_reduce(static_cast<double>(group.rank()), Reduce::Max), 1);
  EXPECT_EQ(matrix[0][0].item<int>(), group.rank());
}

TEST(Group, RefusesCallsThatDoNotMatch) {
  const Group group = Trainer(on_ranks(2)).group();
  EXPECT_ERROR("rank 0 asks for the Sum of float32 [1, 1], and rank 1 for the Sum of float32 [2, 1]",
               group.all_reduce(numbers(1 + group.rank())));
  EXPECT_ERROR("rank 0 is at barrier, and rank 1 at all_gather",
               group.rank() == 0 ? group.barrier() : (void)group.all_gather(1));
  EXPECT_ERROR("can't be one of 3 too", Trainer(on_ranks(3)).group());
}

TEST(Group, SplitsIntoSubgroups) {
  const Group world = Trainer(on_ranks(3)).group();
  const Group part = world.split(world.rank() % 2);
  using Ranks = std::vector<std::int64_t>;
  EXPECT_EQ(part.all_gather(world.rank()), world.rank() == 1 ? Ranks{1} : Ranks({0, 2}));
  EXPECT_EQ(part.rank(), world.rank() / 2);
}

}  // namespace
}  // namespace fulgur::test
