#include <unordered_map>

#include "data/batch_ops.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

class Graph {
 public:
  explicit Graph(torch::Tensor nodes) : nodes_(std::move(nodes)) {}
  torch::Tensor& nodes() { return nodes_; }

 private:
  torch::Tensor nodes_;
};

}  // namespace
}  // namespace fulgur::test

template <>
struct fulgur::BatchTraits<fulgur::test::Graph> {
  static auto members(test::Graph& graph) { return std::tie(graph.nodes()); }
};

namespace fulgur::test {
namespace {

using torch::Tensor;

struct Everything {
  Tensor plain;
  std::pair<Tensor, std::array<Tensor, 1>> pair;
  std::vector<std::tuple<int, Tensor>> list;
  std::map<std::string, Tensor> map;
  std::unordered_map<std::string, Tensor> hashed;
  std::optional<Tensor> present;
  std::optional<Tensor> absent;
  std::variant<int, Tensor> either;
  torch::data::Example<> example;
  Graph graph;
  Tensor undefined;
  std::vector<std::string> names;
  std::vector<bool> flags;
  std::filesystem::path file;
};

Everything everything() {
  const auto t = [](int value) { return torch::full({2}, value); };
  return {t(0), {t(1), {t(2)}}, {{9, t(3)}}, {{"a", t(4)}}, {{"z", t(6)}, {"b", t(5)}},
          t(7), std::nullopt,   t(8),        {t(9), t(10)}, Graph(t(11)),
          {},   {"name"},       {true},      "a/b"};
}

TEST(AnyBatch, FindsTheTensorsInEveryKindOfContainer) {
  EXPECT_EQ(values(torch::stack(AnyBatch(everything()).tensors()).select(1, 0)), values(numbers(12)));
}

TEST(AnyBatch, MappingChangesACopyAndKeepsWhatIsNoTensor) {
  const AnyBatch original(everything());
  const AnyBatch mapped = detail::map_tensors(original, [](const Tensor& tensor) { return -tensor; });
  EXPECT_THAT(values(mapped.as<Everything>().graph.nodes()), ElementsAre(-11, -11));
  EXPECT_THAT(values(original.as<Everything>().graph.nodes()), ElementsAre(11, 11));
  EXPECT_THAT(mapped.as<Everything>().names, ElementsAre("name"));
}

TEST(AnyBatch, TheWrongTypeIsAnErrorThatNamesBoth) {
  EXPECT_ERROR("asked for a int, but the batch is a torch::Tensor", AnyBatch(numbers(1)).as<int>());
  EXPECT_ERROR("there is no batch", AnyBatch().as<int>());
}

TEST(RandomSplit, PartsOfRowsAreDisjointAndComplete) {
  const auto [a, b, c] = random_split(numbers(11), {0.5, 0.25, 0.25});
  EXPECT_THAT((std::array{a.size(0), b.size(0), c.size(0)}), ElementsAre(6, 3, 2));
  EXPECT_THAT(values(torch::cat({a, b, c})), ::testing::UnorderedElementsAreArray(values(numbers(11))));
}

TEST(RandomSplit, FollowsTheSeedAndNotTheGeneratorsPosition) {
  const auto first_part = [](RandomSplitOptions options) {
    return values(random_split(numbers(50), {40, 10}, options)[0]);
  };
  seed_everything(1);
  const auto first = first_part({});
  torch::rand({3});
  EXPECT_EQ(first_part({}), first);
  seed_everything(2);
  EXPECT_NE(first_part({}), first);
  EXPECT_EQ(first_part({.seed = 1}), first);
}

TEST(RandomSplit, ADatasetGivesSubsets) {
  const auto [train, val] = random_split(Generated<int>(10, [](const Draw& draw) { return draw.index; }), {7, 3});
  ASSERT_EQ(val.size(), 3);
  EXPECT_EQ(val.get({.index = 2}), val.indices()[2]);
  EXPECT_THAT(train.indices(), Not(::testing::Contains(val.indices()[2])));
}

TEST(RandomSplit, LengthsMustAddUp) {
  EXPECT_ERROR("add up to 9", random_split(numbers(10), {5, 4}));
  EXPECT_ERROR("add up to 0.75", random_split(numbers(10), {0.5, 0.25}));
  EXPECT_ERROR("mix counts and fractions", random_split(numbers(10), {5, 0.5}));
  EXPECT_ERROR("a length is -1", random_split(numbers(10), {11, -1}));
}

}  // namespace
}  // namespace fulgur::test
