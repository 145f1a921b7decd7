#include "loggers/send_queue.h"

#include "support/checks.h"

namespace fulgur::test {
namespace {

class SendQueueTest : public ::testing::Test {
 protected:
  std::vector<std::string> items() const {
    std::vector<std::string> all(queue.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = queue[i];
    return all;
  }

  std::vector<std::string> dropped;
  detail::SendQueue<std::string> queue{3, [](const std::string& item) { return item.size(); },
                                       [this](const std::string& item) { dropped.push_back(item); }};
};

TEST_F(SendQueueTest, DropsTheOldestButNeverTheOnlyItem) {
  for (const char* item : {"a", "bb", "c"}) queue.push(item);
  EXPECT_THAT(items(), ElementsAre("bb", "c"));
  queue.push("large");
  EXPECT_THAT(items(), ElementsAre("large"));
  EXPECT_THAT(dropped, ElementsAre("a", "bb", "c"));
}

TEST_F(SendQueueTest, WhatIsTakenCountsOnlyOnceItIsPutBack) {
  for (const char* item : {"a", "b", "c"}) queue.push(item);
  EXPECT_THAT(queue.take(2), ElementsAre("a", "b"));
  queue.push("d");
  EXPECT_THAT(queue.take(2), ElementsAre("a", "b"));
  EXPECT_THAT(items(), ElementsAre("a", "b", "c", "d"));
  queue.put_back();
  EXPECT_THAT(dropped, ElementsAre("a"));
  queue.take(1);
  queue.remove_taken();
  EXPECT_THAT(items(), ElementsAre("c", "d"));
}

}  // namespace
}  // namespace fulgur::test
