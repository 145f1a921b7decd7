#include "distributed/access.h"
#include "distributed/channel.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// Three ranks that have begun to train, which is when they share memory.
Group sharing_ranks() {
  Probe model;
  Trainer trainer(on_ranks(3, {.accelerator = "cpu", .max_epochs = 1}));
  trainer.fit(model, numbers_loader(3));
  EXPECT_TRUE(detail::GroupAccess::channel(trainer.group()).shares_memory());
  return trainer.group();
}

Tensor numbers_of(std::int64_t rank, std::int64_t count, at::ScalarType type) {
  return torch::randn({count}, at::detail::createCPUGenerator(rank)).to(type);
}

TEST(SharedMemory, SumsInTheOrderOfTheRanks) {
  const Group group = sharing_ranks();
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kBFloat16}) {
    for (const std::int64_t count : {0, 1, 1000, 131'072, 300'001}) {
      const Tensor expected = numbers_of(0, count, type) + numbers_of(1, count, type) + numbers_of(2, count, type);
      EXPECT_TRUE(group.all_reduce(numbers_of(group.rank(), count, type)).equal(expected)) << type << count;
    }
  }
}

TEST(SharedMemory, CarriesMessagesThatAreLongerThanASlot) {
  const Group group = sharing_ranks();
  const auto text_of = [](std::int64_t rank) { return std::string(400'000 * rank, 'a') + std::to_string(rank); };
  EXPECT_TRUE(group.all_gather(text_of(group.rank())) == std::vector({text_of(0), text_of(1), text_of(2)}));

  const std::vector<std::int64_t> sizes{100'000, 1, 70'000};
  const auto parts_of = [&](std::int64_t rank) { return numbers_of(rank, 3 * sizes[rank], at::kFloat).view({3, -1}); };
  const Tensor received = detail::GroupAccess::channel(group).all_to_all(parts_of(group.rank()), sizes);
  EXPECT_TRUE(
      received.equal(torch::cat({parts_of(0)[group.rank()], parts_of(1)[group.rank()], parts_of(2)[group.rank()]})));
}

}  // namespace
}  // namespace fulgur::test
