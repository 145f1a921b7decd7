#include <algorithm>
#include <numeric>

#include <rapidcheck.h>

#include <fulgur/base/amount.h>
#include <fulgur/base/duration.h>

#include "base/file.h"
#include "base/random.h"
#include "base/terminal.h"
#include "base/text.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using namespace detail;

TEST(Amount, IntegersCountAndDecimalsAreFractions) {
  EXPECT_EQ(Amount(1).of(10), 1);
  EXPECT_EQ(Amount(1.0).of(10), 10);
  EXPECT_EQ(Amount(0.55).of(10), 5);
  EXPECT_EQ(Amount(1e3).of(5000), 1000);
  EXPECT_EQ(Amount(20).of(10), 10);
  EXPECT_EQ(Amount(1.0).to_string(), "1.0");
  EXPECT_EQ(Amount(1).to_string(), "1");
}

TEST(Duration, ReadsLightningsForm) {
  EXPECT_EQ(Duration("01:02:03:04").seconds(), 93'784);
  EXPECT_EQ(Duration(" 00:00:01:30\r\n"), Duration(std::chrono::seconds(90)));
  for (const char* text : {"", "12:00:00", "0:0:0:-1", "0:0:0:1.5", "0:0::1", "a:b:c:d", "0:0:0:0:0"}) {
    EXPECT_ERROR("DD:HH:MM:SS", Duration{text}) << text;
  }
}

TEST(Text, SuggestsOnlyNearNames) {
  const std::vector<std::string> known{"train_loss", "val_loss"};
  EXPECT_EQ(did_you_mean("val_los", known), R"( Did you mean "val_loss"?)");
  EXPECT_EQ(did_you_mean("accuracy", known), "");
  EXPECT_EQ(did_you_mean("accuracy", {}), "");
}

TEST(Random, APermutationHasEachIndexOnce) {
  EXPECT_TRUE(rc::check([](std::uint8_t count, std::uint64_t seed) {
    std::vector<std::int64_t> sorted(count);
    std::iota(sorted.begin(), sorted.end(), 0);
    RC_ASSERT(std::ranges::is_permutation(permutation(count, seed), sorted));
  }));
}

TEST(Random, AllOrdersAreEquallyLikely) {
  std::map<std::vector<std::int64_t>, int> counts;
  for (std::uint64_t epoch = 0; epoch < 6000; ++epoch) ++counts[permutation(3, derive_seed(7, epoch))];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);
}

TEST(Random, IsSplitMix64) { EXPECT_EQ(Random(0).bits(), 0xE220A8397B1DCDAFU); }

TEST(Table, AlignsTextOfAnyScriptAndDisarmsControlCharacters) {
  EXPECT_EQ(table({{"Name", "N"}, {"größe", "10"}, {"\x1b", "2"}}, "<>"),
            "Name    N\n"
            "-----  --\n"
            "größe  10\n"
            "\\x1b    2\n");
}

TEST(ReplaceFile, AFailureLeavesTheOldFileAndNothingElse) {
  const Scratch folder;
  write_file(folder / "file", "old");
  const auto fail_halfway = [](OutputFile& file) {
    file.write("half");
    throw Error("gave up");
  };
  EXPECT_ERROR("gave up", replace_file(folder / "file", fail_halfway));
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(OutputFile, WhatGoesToTheDiskInPiecesArrivesWhole) {
  const Scratch folder;
  std::string large;
  while (large.size() < 20U << 20U) large += std::to_string(large.size());
  replace_file(folder / "file", [&](OutputFile& file) {
    file.write("head");
    file.write(large);
  });
  EXPECT_TRUE(read_file(folder / "file") == "head" + large);
}

TEST(OutputFile, AFullDiskIsAnError) {
  EXPECT_ERROR(R"("/dev/full": No space left)", OutputFile("/dev/full", OutputFile::Start::AtEnd).write("x"));
}

}  // namespace
}  // namespace fulgur::test
