// What the events mean to TensorBoard itself is tested in tests/interop_loggers/.

#include <fulgur/loggers/tensorboard_logger.h>

#include <fulgur/loggers/csv_logger.h>

#include "loggers/event_file.h"
#include "loggers/summaries.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;

using Curve = std::vector<std::pair<std::int64_t, double>>;

Curve curve(const fs::path& folder, const std::string& key = "loss") {
  Curve points;
  for (const fs::path& file : detail::event_files(folder)) {
    EXPECT_TRUE(detail::read_summaries(file, [&](std::string_view summary, std::int64_t step) {
      if (const Scalars row = detail::scalars_in(summary); row.contains(key)) points.emplace_back(step, row.at(key));
    }));
  }
  return points;
}

class TensorBoardLoggerTest : public ::testing::Test {
 protected:
  /// Logs steps 0 and 1, and returns a checkpoint from between them.
  Value interrupted_run() {
    logger.log_metrics({{"loss", 4}}, 0);
    Value state = logger.state_dict();
    logger.log_metrics({{"loss", 99}}, 1);
    return state;
  }

  /// As `Trainer::add` does it.
  template <class Kind>
  Kind& add(typename Kind::Options options) {
    const auto added = std::make_shared<Kind>(std::move(options));
    detail::share_run_folder(*added, loggers);
    loggers.push_back(added);
    return *added;
  }

  Scratch root;
  fs::path folder = root / "fulgur_logs/version_0";
  TensorBoardLogger logger{{.save_dir = root.path()}};
  std::vector<std::shared_ptr<Logger>> loggers;
};

TEST_F(TensorBoardLoggerTest, TouchesNothingUntilItIsUsed) { EXPECT_TRUE(fs::is_empty(root.path())); }

TEST_F(TensorBoardLoggerTest, NamePrefixAndVersionShapeTheOutput) {
  TensorBoardLogger named({.name = "exp", .prefix = "a", .save_dir = root.path(), .version = "try"});
  named.log_metrics({{"x", 0.5}}, -3);
  named.log_hyperparams(Value::Dict{{"lr", 0.1}});
  EXPECT_EQ(curve(root / "exp/try", "a-x"), (Curve{{-3, 0.5}}));
  EXPECT_EQ(read_file(root / "exp/try/hparams.yaml"), "lr: 0.1\n");
}

TEST_F(TensorBoardLoggerTest, AGivenVersionKeepsItsEventsInOrder) {
  for (int step = 0; step < 3; ++step) {
    TensorBoardLogger({.save_dir = root.path(), .version = "0"}).log_metrics({{"loss", step}}, step);
  }
  EXPECT_EQ(curve(folder), (Curve{{0, 0}, {1, 1}, {2, 2}}));
}

TEST_F(TensorBoardLoggerTest, EachResumeDropsWhatFollowedTheCheckpoint) {
  const Value state = interrupted_run();
  const std::string before = read_file(detail::event_files(folder).at(0));
  for (const double value : {3, 2}) {
    TensorBoardLogger resumed({.save_dir = root.path()});
    resumed.load_state_dict(state);
    resumed.log_metrics({{"loss", value}}, 1);
    EXPECT_EQ(resumed.log_dir(), folder);
    EXPECT_EQ(curve(folder), (Curve{{0, 4}, {1, value}}));
  }
  EXPECT_EQ(read_file(folder / "events.superseded_0"), before);
  EXPECT_TRUE(fs::exists(folder / "events.superseded_1"));
}

TEST_F(TensorBoardLoggerTest, TheSameLoggerCanGoBackAndGoOn) {
  logger.load_state_dict(interrupted_run());
  logger.log_metrics({{"loss", 3}}, 1);
  const Value later = logger.state_dict();
  logger.log_metrics({{"loss", 99}}, 2);
  logger.load_state_dict(later);
  logger.log_metrics({{"loss", 2}}, 2);
  EXPECT_EQ(curve(folder), (Curve{{0, 4}, {1, 3}, {2, 2}}));
}

TEST_F(TensorBoardLoggerTest, ARecordThatACrashCutOffIsHarmless) {
  const Value state = interrupted_run();
  const fs::path file = detail::event_files(folder).at(0);
  fs::resize_file(file, fs::file_size(file) - 5);
  EXPECT_EQ(curve(folder), (Curve{{0, 4}}));
  logger.load_state_dict(state);
  logger.log_metrics({{"loss", 3}}, 1);
  EXPECT_EQ(curve(folder), (Curve{{0, 4}, {1, 3}}));
}

TEST_F(TensorBoardLoggerTest, AMovedExperimentGoesOnAndOtherWritersFilesStay) {
  const Value state = interrupted_run();
  fs::rename(root / "fulgur_logs", root / "moved");
  write_file(root / "moved/version_0/events.out.tfevents.4000000000.host", "");
  TensorBoardLogger resumed({.name = "moved", .save_dir = root.path()});
  resumed.load_state_dict(state);
  EXPECT_EQ(resumed.log_dir(), root / "moved/version_0");
  EXPECT_TRUE(fs::exists(root / "moved/version_0/events.out.tfevents.4000000000.host"));
}

TEST_F(TensorBoardLoggerTest, AnotherRunsFolderIsLeftAlone) {
  const Value state = interrupted_run();
  fs::remove_all(folder);
  TensorBoardLogger({.save_dir = root.path()}).log_metrics({{"loss", 7}}, 0);
  TensorBoardLogger resumed({.save_dir = root.path()});
  EXPECT_THAT(stderr_of([&] { resumed.load_state_dict(state); }), HasSubstr("events are not here"));
  EXPECT_EQ(resumed.log_dir(), root / "fulgur_logs/version_1");
  EXPECT_EQ(curve(folder), (Curve{{0, 7}}));
}

TEST_F(TensorBoardLoggerTest, AnImageMustFitItsSize) {
  EXPECT_ERROR("has 3 bytes", logger.log_image("x", {.bytes = {1, 2, 3}, .height = 1, .width = 2}, 0));
  EXPECT_ERROR("has 5 channels", logger.log_image("x", {.channels = 5, .height = 1, .width = 1}, 0));
  EXPECT_ERROR("at least one pixel", logger.log_image("x", {}, 0));
  EXPECT_ERROR("at most 512 MiB", logger.log_image("x", {.height = INT64_MAX, .width = INT64_MAX}, 0));
}

TEST_F(TensorBoardLoggerTest, SharesItsFolderWithTheCSVLoggerAlsoAfterAResume) {
  auto& csv = add<CSVLogger>({.save_dir = root.path()});
  auto& board = add<TensorBoardLogger>({.save_dir = root / "."});
  EXPECT_EQ(board.log_dir(), folder);
  EXPECT_EQ(csv.log_dir(), folder);

  const Value state = csv.state_dict();
  loggers.clear();
  auto& newly_added = add<TensorBoardLogger>({.save_dir = root.path()});
  add<CSVLogger>({.save_dir = root.path()}).load_state_dict(state);
  EXPECT_EQ(newly_added.log_dir(), folder);
}

TEST_F(TensorBoardLoggerTest, EventsThatDontMatchTheCheckpointAreNotAddedTo) {
  auto& csv = add<CSVLogger>({.save_dir = root.path()});
  const std::array states{csv.state_dict(), add<TensorBoardLogger>({.save_dir = root.path()}).state_dict()};
  write_file(detail::event_files(folder).at(0), std::string(1000, 'x'));
  loggers.clear();
  add<CSVLogger>({.save_dir = root.path()});
  add<TensorBoardLogger>({.save_dir = root.path()});
  stderr_of([&] {
    for (const int i : {0, 1}) loggers[i]->load_state_dict(states.at(i));
  });
  EXPECT_EQ(loggers[0]->log_dir(), folder);
  EXPECT_EQ(loggers[1]->log_dir(), root / "fulgur_logs/version_1");
}

TEST_F(TensorBoardLoggerTest, SharesNoFolderWithItsOwnKindOrAnotherExperiment) {
  add<CSVLogger>({.save_dir = root.path()}).log_dir();
  EXPECT_EQ(add<TensorBoardLogger>({.name = "other", .save_dir = root.path()}).log_dir(), root / "other/version_0");
  EXPECT_EQ(add<TensorBoardLogger>({.save_dir = root.path()}).log_dir(), folder);
  EXPECT_EQ(add<TensorBoardLogger>({.save_dir = root.path()}).log_dir(), root / "fulgur_logs/version_1");
}

TEST(TensorBoardEvents, ThatAreDeletedUnderARunComeBack) {
  const Scratch root;
  TensorBoardLogger logger({.save_dir = root.path()});
  logger.log_metrics({{"loss", 1}}, 0);
  fs::remove_all(*logger.log_dir());
  logger.log_metrics({{"loss", 2}}, 1);
  EXPECT_EQ(curve(*logger.log_dir()), (Curve{{0, 1}, {1, 2}}));
}

}  // namespace
}  // namespace fulgur::test
