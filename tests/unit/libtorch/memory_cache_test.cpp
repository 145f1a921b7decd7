#include "libtorch/memory_cache.h"

#include <random>
#include <thread>

#include <c10/core/CPUAllocator.h>

#include "port/port.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

using detail::MemoryCache;
using torch::Tensor;

TEST(MemoryCache, GivesAFreedBlockToTheNextTensorOfAboutItsSize) {
  const MemoryCache cache;
  const void* freed = torch::empty({1000}).data_ptr();
  const Tensor larger = torch::empty({2000});
  const Tensor similar = torch::empty({990});
  EXPECT_EQ(similar.data_ptr(), freed);
  EXPECT_NE(torch::empty({990}).data_ptr(), freed);
}

TEST(MemoryCache, KeepsABlockOfAnySize) {
  const MemoryCache cache;
  const auto block = [] { return torch::empty({300 << 20}, torch::kByte); };
  block().data_ptr<std::uint8_t>()[1 << 20] = 42;
  // The system's pages would be zeros.
  EXPECT_EQ(block().data_ptr<std::uint8_t>()[1 << 20], 42);
}

TEST(MemoryCache, KeepsLittleMoreThanWasInUseAtOnce) {
  const auto read = detail::port::host_reader("/");
  const std::uint64_t before = read().resident.value_or(0);
  const MemoryCache cache;
  for (const std::int64_t mebibytes : {40, 60, 80, 110, 150}) torch::ones({mebibytes << 20}, torch::kByte);
  // AddressSanitizer holds freed memory back.
#if !C10_ASAN_ENABLED
  EXPECT_LT(read().resident.value_or(0) - before, 230U << 20U);
#endif
}

TEST(MemoryCache, LetsRawMemoryOutliveIt) {
  std::vector<void*> blocks;
  {
    const MemoryCache cache;
    for (const std::size_t bytes : {100, 1 << 20}) blocks.push_back(c10::GetCPUAllocator()->raw_allocate(bytes));
    void* const freed = c10::GetCPUAllocator()->raw_allocate(1 << 20);
    c10::GetCPUAllocator()->raw_deallocate(freed);
    EXPECT_EQ(torch::empty({1 << 20}, torch::kByte).data_ptr(), freed);
  }
  for (void* block : blocks) c10::GetCPUAllocator()->raw_deallocate(block);
}

TEST(MemoryCache, KeepsLiveTensorsApartWhereverAndWheneverTheyAreFreed) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats itself
  std::vector<Tensor> live(64);
  const auto churn = [&] {
    for (int round = 0; round < 500; ++round) {
      const std::size_t index = random() % live.size();
      if (live[index].defined()) {
        ASSERT_TRUE((live[index] == static_cast<int>(index)).all().item<bool>());
        live[index].resize_({live[index].numel() + 1});
      }
      live[index] = torch::full({static_cast<int>(random() % (1U << (random() % 18)))}, static_cast<int>(index));
    }
  };
  {
    const MemoryCache cache;
    churn();
    std::jthread(churn).join();
    std::jthread([&] { MemoryCache(), churn(); }).join();
    churn();
  }
  churn();
}

TEST(MemoryCache, LeavesTheProgramsAllocatorAsItWas) {
  c10::Allocator* const before = c10::GetCPUAllocator();
  Probe model;
  model.in_training = [&](const Tensor&, const Step&) { EXPECT_NE(c10::GetCPUAllocator(), before); };
  Trainer(quiet({.max_steps = 1})).fit(model, numbers_loader(1));
  EXPECT_EQ(c10::GetCPUAllocator(), before);

  c10::Allocator* const own = c10::GetDefaultMobileCPUAllocator();
  c10::SetCPUAllocator(own);
  model.in_training = [&](const Tensor&, const Step&) { EXPECT_EQ(c10::GetCPUAllocator(), own); };
  Trainer(quiet({.max_steps = 1})).fit(model, numbers_loader(1));
  EXPECT_EQ(c10::GetCPUAllocator(), own);
  c10::SetCPUAllocator(before);
}

}  // namespace
}  // namespace fulgur::test
