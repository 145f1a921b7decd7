#include <fulgur/loggers/csv_logger.h>

#include <cmath>
#include <set>
#include <sys/wait.h>
#include <unistd.h>

#include "support/checks.h"

namespace fulgur::test {
namespace {

class CSVLoggerTest : public ::testing::Test {
 protected:
  std::string metrics() const { return read_file(root / "fulgur_logs/version_0/metrics.csv"); }

  Scratch root;
  CSVLogger logger{{.save_dir = root.path()}};
};

TEST_F(CSVLoggerTest, TouchesNothingUntilItIsUsed) { EXPECT_TRUE(std::filesystem::is_empty(root.path())); }

TEST_F(CSVLoggerTest, ALateKeyGivesOneHeaderAndKeepsAllRows) {
  logger.log_metrics({{"epoch", 0}, {"train_loss", 0.5}}, 0);
  logger.log_metrics({{"epoch", 0}, {"train_loss", NAN}}, 1);
  logger.log_metrics({{"acc", 0.25}, {"epoch", 1}}, 2);
  EXPECT_EQ(metrics(), "acc,epoch,step,train_loss\n,0,0,0.5\n,0,1,nan\n0.25,1,2,\n");
}

TEST_F(CSVLoggerTest, KeysStayText) {
  logger.log_metrics({{"=1+1", 1}, {"a,b", 2}, {"say \"hi\"", 3}, {"two\nlines", 4}, {"'=1+1", 5}, {"@x", 6}}, 0);
  logger.log_metrics({{"z", 7}}, 1);
  EXPECT_EQ(metrics(),
            "''=1+1,'=1+1,'@x,\"a,b\",\"say \"\"hi\"\"\",step,\"two\nlines\",z\n"
            "5,1,6,2,3,0,4,\n"
            ",,,,,1,,7\n");
}

TEST_F(CSVLoggerTest, AGivenVersionKeepsItsRowsAlsoAfterASpreadsheetSavedThem) {
  write_file(root / "fulgur_logs/version_0/metrics.csv", "\xEF\xBB\xBFstep,\"a,b\"\r\n0,1\r\n\r\n1,2");
  CSVLogger({.save_dir = root.path(), .version = "0"}).log_metrics({{"a,b", 3}}, 2);
  EXPECT_EQ(metrics(), "\"a,b\",step\n1,0\n2,1\n3,2\n");
}

TEST_F(CSVLoggerTest, AFileOfAnotherKindIsLeftAlone) {
  write_file(root / "fulgur_logs/version_0/metrics.csv", "loss;step\n0,5;1\n");
  EXPECT_ERROR("Move the file away", CSVLogger({.save_dir = root.path(), .version = "0"}).log_metrics({{"a", 1}}, 0));
  EXPECT_EQ(metrics(), "loss;step\n0,5;1\n");
}

TEST_F(CSVLoggerTest, NamePrefixAndVersionShapeTheOutput) {
  CSVLogger({.name = "exp", .prefix = "a", .save_dir = root.path(), .version = "try"}).log_metrics({{"x", 1}}, 0);
  EXPECT_EQ(read_file(root / "exp/try/metrics.csv"), "a-x,step\n1,0\n");
}

TEST_F(CSVLoggerTest, HyperparametersAddUp) {
  logger.log_hyperparams(Value::Dict{{"lr", 0.1}, {"depth", 2}});
  logger.log_hyperparams(Value::Dict{{"lr", 0.2}});
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/hparams.yaml"), "lr: 0.2\ndepth: 2\n");
}

TEST_F(CSVLoggerTest, TheVersionFollowsTheHighest) {
  for (const char* name : {"version_9", "version_10", "version_x", "notes"})
    write_file(root / "fulgur_logs" / name / "f", "");
  EXPECT_EQ(logger.log_dir(), root / "fulgur_logs/version_11");
}

TEST_F(CSVLoggerTest, ProcessesThatStartAtOnceGetDifferentVersions) {
  constexpr int processes = 8;
  constexpr int runs_each = 25;
  std::vector<pid_t> children(processes);
  for (pid_t& child : children) {
    child = ::fork();
    if (child != 0) continue;
    for (int run = 0; run < runs_each; ++run) CSVLogger({.save_dir = root.path()}).log_dir();
    std::_Exit(0);
  }
  for (const pid_t child : children) ::waitpid(child, nullptr, 0);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(root / "fulgur_logs"), {}), processes * runs_each);
}

TEST_F(CSVLoggerTest, AFolderThatCantBeMadeIsNamed) {
  write_file(root / "fulgur_logs", "a file");
  EXPECT_ERROR("Could not create the folder", logger.log_dir());
}

}  // namespace
}  // namespace fulgur::test
