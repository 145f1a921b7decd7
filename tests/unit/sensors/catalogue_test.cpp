#include "sensors/catalogue.h"

#include <set>

#include "base/text.h"
#include "support/checks.h"
#include "support/statistics.h"

namespace fulgur::test {
namespace {

using detail::catalogue;
using detail::find_statistic;

TEST(Catalogue, FindsTheEntryOfAKey) {
  for (const auto& [key, name] : std::initializer_list<std::pair<const char*, const char*>>{
           {"step_time", "step_time"},
           {"memory.used (MB)", "memory.used (MB)"},
           {"gpu_id: 12/memory.used (MB)", "gpu_id: {N}/memory.used (MB)"},
           {"active.all.allocated", "active.{pool}.{measure}"},
           {"active_bytes.large_pool.peak", "active_bytes.{pool}.{measure}"},
           {"oversize_segments.freed", "oversize_segments.{measure}"}}) {
    ASSERT_NE(find_statistic(key), nullptr) << key;
    EXPECT_EQ(find_statistic(key)->name, name);
  }
}

TEST(Catalogue, LacksKeysThatOnlyResembleItsOwn) {
  for (const char* key : {"", "step", "step_times", "gpu_id: /memory.used (MB)", "gpu_id: {N}/memory.used (MB)",
                          "gpu_id: 1", "active.all", "active.huge_pool.peak", "active.all.peaks"}) {
    EXPECT_EQ(find_statistic(key), nullptr) << key;
  }
}

TEST(Catalogue, DescribesEachNameOnceAndFully) {
  std::set<std::string_view> names;
  for (const detail::Statistic& entry : catalogue()) {
    EXPECT_TRUE(names.insert(entry.name).second) << entry.name;
    EXPECT_FALSE(entry.unit.empty() || entry.source.empty() || entry.meaning.empty()) << entry.name;
  }
}

TEST(Catalogue, IsTheTableOfTheManual) {
  std::string table = "| Metric | Unit | Source | Meaning |\n|---|---|---|---|\n";
  for (const auto& [name, unit, source, meaning] : catalogue()) {
    table += detail::text("| `{}` | {} | {} | {} |\n", name, unit, source, meaning);
  }
  const std::string manual = read_file(FULGUR_TESTS "/../docs/reference/device-stats.md");
  EXPECT_TRUE(manual.find(table + '\n') != std::string::npos) << "docs/reference/device-stats.md should have:\n"
                                                              << table;
}

}  // namespace
}  // namespace fulgur::test
