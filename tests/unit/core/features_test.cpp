#include "core/features.h"

#include "base/text.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

using detail::FeatureRow;
using detail::Features;

/// The features that rule out one of `needs`.
std::string obstacles_to(unsigned needs) {
  std::vector<std::string> names;
  for (const FeatureRow& row : detail::feature_table()) {
    if ((row.rules_out & needs) != 0) names.emplace_back(row.name);
  }
  return detail::join(names, "; ");
}

TEST(Features, AreTheTableOfTheManual) {
  std::string table = "| Feature | Is refused with | Is left out with |\n|---|---|---|\n";
  for (const FeatureRow& row : detail::feature_table()) {
    if ((row.needs | row.wants) != 0)
      table += detail::text("| {} | {} | {} |\n", row.name, obstacles_to(row.needs), obstacles_to(row.wants));
  }
  const std::string manual = read_file(FULGUR_TESTS "/../docs/reference/combinations.md");
  EXPECT_TRUE(manual.find(table) != std::string::npos) << "docs/reference/combinations.md should have:\n" << table;
}

TEST(Features, ARefusalNamesBothAndAWayOutOfEachInEitherOrder) {
  int conflicts = 0;
  for (const FeatureRow& one : detail::feature_table()) {
    for (const FeatureRow& other : detail::feature_table()) {
      if ((one.needs & other.rules_out) == 0 || &one == &other) continue;
      ++conflicts;
      for (const std::string_view part : {one.name, other.name, one.remedy.substr(1), other.remedy.substr(1)}) {
        EXPECT_ERROR(std::string(part), Features(TrainerOptions()).add(one.feature).check(other.feature));
        EXPECT_ERROR(std::string(part), Features(TrainerOptions()).add(other.feature).check(one.feature));
      }
    }
  }
  EXPECT_GT(conflicts, 10);
}

TEST(Features, NoneRulesOutWhatItNeedsItself) {
  for (const FeatureRow& row : detail::feature_table())
    EXPECT_EQ((row.needs | row.wants) & row.rules_out, 0) << row.name;
}

TEST(Features, OneRankIsNotSharded) {
  Probe model;
  model.manual = true;
  Trainer trainer(quiet({.max_epochs = 1, .strategy = Strategy::Fsdp}));
  bool has_whole_model = false;
  trainer.add<LambdaCallback>({.on_fit_start = [&](Context& context, const Event&) {
    has_whole_model = Features(context).offers(detail::need::whole_model);
  }});
  trainer.fit(model, numbers_loader(2));
  EXPECT_TRUE(has_whole_model);
}

}  // namespace
}  // namespace fulgur::test
