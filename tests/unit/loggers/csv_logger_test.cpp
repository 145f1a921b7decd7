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

TEST_F(CSVLoggerTest, KeysThatComeFastGiveTheSameFileInTheEndAndAReadableOneMeanwhile) {
  constexpr int keys = 600;
  std::string header;
  std::string rows;
  for (int key = 0; key < keys; ++key) {
    logger.log_metrics({{std::to_string(2000 - key), key}}, key);
    header += std::to_string(2001 - keys + key) + ',';
    rows +=
        std::string(keys - 1 - key, ',') + std::to_string(key) + std::string(key + 1, ',') + std::to_string(key) + '\n';
  }
  const Value state = logger.state_dict();
  EXPECT_EQ(stderr_of([&] { CSVLogger({.save_dir = root.path()}).load_state_dict(state); }), "");
  logger.finalize(Status::Success);
  EXPECT_EQ(metrics(), header + "step\n" + rows);
}

TEST_F(CSVLoggerTest, AFileThatIsReplacedCutOrEditedLosesNoRow) {
  const auto file = root / "fulgur_logs/version_0/metrics.csv";
  logger.log_metrics({{"x", 0}}, 0);
  write_file(root / "stale", metrics());
  logger.log_metrics({{"x", 1}}, 1);
  std::filesystem::rename(root / "stale", file);
  logger.log_metrics({{"x", 2}}, 2);
  write_file(file, "");
  logger.log_metrics({{"x", 3}}, 3);
  write_file(file, "step,x\n0,edited\n");
  EXPECT_THAT(stderr_of([&] { logger.finalize(Status::Success); }), HasSubstr("was edited during the run"));
  EXPECT_EQ(metrics(), "step,x\n0,0\n1,1\n2,2\n3,3\n");
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/metrics.superseded_0.csv"), "step,x\n0,edited\n");
}

TEST_F(CSVLoggerTest, RowsThatAnotherRunAddsBetweenTwoCallsStay) {
  logger.log_metrics({{"x", 0}}, 0);
  logger.finalize(Status::Success);
  CSVLogger({.save_dir = root.path(), .version = "0"}).log_metrics({{"x", 1}}, 1);
  logger.log_metrics({{"x", 2}}, 2);
  EXPECT_EQ(metrics(), "step,x\n0,0\n1,1\n2,2\n");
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

TEST_F(CSVLoggerTest, AResumeCopesWithALastRowThatIsCutShortAnywhere) {
  logger.log_metrics({{" spaced ", 1}, {"x", 2}}, 0);
  const Value state = logger.state_dict();
  logger.finalize(Status::Success);
  const std::string saved = metrics();
  const std::string row = "\"0.25\",1,\"a \"\"b\"\"\"\r\n";
  for (std::size_t length = 0; length <= row.size(); ++length) {
    write_file(root / "fulgur_logs/version_0/metrics.csv", saved + row.substr(0, length));
    CSVLogger resumed({.save_dir = root.path()});
    resumed.load_state_dict(state);
    resumed.log_metrics({{"x", 3}}, 1);
    EXPECT_EQ(metrics(), " spaced ,step,x\n1,0,2\n,1,3\n") << length;
  }
}

TEST_F(CSVLoggerTest, AStrayQuoteSwallowsNoRows) {
  const std::string edited = "step,x\n0,5\" disk\n1,2\n2,3\n";
  write_file(root / "fulgur_logs/version_0/metrics.csv", edited);
  EXPECT_ERROR("has a stray quote", CSVLogger({.save_dir = root.path(), .version = "0"}).log_metrics({{"x", 1}}, 3));
  EXPECT_EQ(metrics(), edited);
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
