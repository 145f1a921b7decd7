// With a shell script in Python's place, which fails on request. tests/interop_loggers/ has the real package.

#include <fulgur/loggers/wandb_logger.h>

#include <csignal>

#include <fulgur/loggers/csv_logger.h>

#include "base/text.h"
#include "loggers/wandb_sender.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::SizeIs;

class WandbLoggerTest : public ::testing::Test {
 protected:
  WandbLoggerTest() { clear_environment(); }
  ~WandbLoggerTest() override { clear_environment(); }

  static void clear_environment() {
    for (const char* name : {"WANDB_PROJECT", "WANDB_RUN_ID"}) ::unsetenv(name);
  }

  /// Notes each request and answers "done", unless one of `cases` does otherwise. `once` succeeds only the first time.
  std::string python(const std::string& cases = "") const {
    write_file(scratch / "python", detail::text(R"sh(#!/bin/sh
cd '{}'
once() {{ mkdir once 2>/dev/null; }}
echo $$ > pid
while read -r line; do
  case $line in *'"check"'*) echo done >&0; exit;; {} esac
  printf '%s\n' "$line" >> requests
  echo done >&0
done
)sh",
                                                scratch.path().string(), cases));
    std::filesystem::permissions(scratch / "python", std::filesystem::perms::owner_all);
    return scratch / "python";
  }

  WandbLogger::Options options(const std::string& cases = "", Duration flush_timeout = 120s) const {
    return {.flush_timeout = flush_timeout, .python = python(cases), .save_dir = scratch.path()};
  }

  static void log_rows(Logger& logger, int count) {
    for (int step = 0; step < count; ++step) logger.log_metrics({{"loss", 0.5}}, step);
  }

  std::vector<std::string> taken(std::string_view call) const {
    const std::string all = read_file(scratch / "requests");
    std::vector<std::string> found;
    for (const std::string_view line : detail::split(all, '\n')) {
      if (line.find(detail::text(R"("call":"{}")", call)) != std::string::npos) found.emplace_back(line);
    }
    return found;
  }

  bool is_child_gone() const { return ::kill(std::stoi(read_file(scratch / "pid")), 0) != 0; }

  Scratch scratch;
};

TEST_F(WandbLoggerTest, StartsNothingUntilItIsUsed) {
  WandbLogger(options()).finalize(Status::Success);
  EXPECT_FALSE(exists(scratch / "pid"));
}

TEST_F(WandbLoggerTest, AMissingPythonIsAnErrorBeforeAnyFileIsWritten) {
  const auto start_with = [&](const std::string& program) {
    WandbLogger({.python = program, .save_dir = scratch.path()}).log_hyperparams(Value::Dict{});
  };
  EXPECT_ERROR("can't start \"no-such-python\": No such file or directory. Set the option python",
               start_with("no-such-python"));
  EXPECT_ERROR("\"false\" exited with status 1. Set the option python", start_with("false"));
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

TEST_F(WandbLoggerTest, ARunStaysOpenAfterASuccessAndIsOpenedAgainAfterAFailure) {
  WandbLogger::Options given = options();
  given.resume = "never";
  {
    WandbLogger logger(given);
    for (const Status status : {Status::Success, Status::Failed, Status::Success}) {
      log_rows(logger, 1);
      logger.finalize(status);
    }
  }
  EXPECT_THAT(taken("open"), ElementsAre(HasSubstr(R"("resume":"never")"), HasSubstr(R"("resume":"allow")")));
  EXPECT_THAT(taken("finish"), ElementsAre(HasSubstr(R"("exit_code":1)"), HasSubstr(R"("exit_code":0)")));
  EXPECT_THAT(taken("metrics"), SizeIs(3));
  EXPECT_TRUE(is_child_gone());
}

TEST_F(WandbLoggerTest, KeysAndNumbersReachPythonAsJson) {
  WandbLogger(options()).log_metrics({{"a\"\n\xff", -HUGE_VAL}, {"b", std::nan("")}, {"c", 2}}, 3);
  EXPECT_THAT(taken("metrics"), ElementsAre(HasSubstr(R"({"a\"\n�":-Infinity,"b":NaN,"c":2.0})")));
}

TEST_F(WandbLoggerTest, AChildThatDiesIsReplacedAndGetsWhatItMissed) {
  const std::string said = stderr_of([&] {
    WandbLogger logger(options(R"(*'"step":1'*) once && exit 3;;)"));
    logger.log_hyperparams(Value::Dict{{"lr", 0.1}});
    log_rows(logger, 3);
  });
  EXPECT_THAT(said, AllOf(HasSubstr("exited with status 3"), HasSubstr("works again"), Not(HasSubstr("never"))));
  EXPECT_THAT(taken("metrics"), SizeIs(3));
  EXPECT_THAT(taken("config"), SizeIs(2));
}

TEST_F(WandbLoggerTest, ARowThatKillsEachChildHoldsUpNoOther) {
  const std::string said = stderr_of([&] {
    WandbLogger logger(options(R"(*'"step":1'*) exit 3;;)"));
    log_rows(logger, 3);
  });
  EXPECT_THAT(said, HasSubstr("1 rows were dropped"));
  EXPECT_THAT(taken("metrics"), ElementsAre(HasSubstr(R"("step":0)"), HasSubstr(R"("step":2)")));
}

TEST_F(WandbLoggerTest, ARunThatCannotBeOpenedIsNamedWithoutWaiting) {
  const std::string said = stderr_of([&] {
    WandbLogger logger(options(R"(*'"open"'*) echo 'failed UsageError: No API key.' >&0; exit;;)", 24h));
    log_rows(logger, 3);
  });
  EXPECT_THAT(said, AllOf(HasSubstr("UsageError: No API key. Training goes on"), HasSubstr("never took 3 rows")));
}

TEST_F(WandbLoggerTest, AChildThatHangsStopsNothingAndIsKilledAtTheEnd) {
  const std::string said = stderr_of([&] {
    WandbLogger logger(options(R"(*'"metrics"'*) exec sleep 1000;;)", 200ms));
    log_rows(logger, 10'000);
    logger.finalize(Status::Success);
  });
  EXPECT_THAT(said, AllOf(HasSubstr("has not yet taken 10000 rows"), HasSubstr("never took 10000 rows")));
  EXPECT_TRUE(is_child_gone());
}

TEST_F(WandbLoggerTest, AChildThatHangsForLongIsReplacedAndAFullQueueDropsTheOldest) {
  const std::string said = stderr_of([&] {
    const std::string program = python(R"(*'"metrics"'*) once && exec sleep 1000;;)");
    detail::WandbSender sender({.command = detail::wandb_command(program, 0),
                                .flush_seconds = 120,
                                .max_queue_bytes = 1000,
                                .patience_seconds = 1});
    for (int step = 0; step < 100; ++step) sender.add(detail::wandb_request({{"call", "metrics"}, {"step", step}}));
  });
  const std::vector<std::string> rows = taken("metrics");
  EXPECT_THAT(rows, Contains(HasSubstr(R"("step":99)")));
  EXPECT_THAT(said, AllOf(HasSubstr("stopped answering"), HasSubstr("the oldest rows are dropped"),
                          HasSubstr(detail::text(" {} rows were dropped", 100 - rows.size()))));
}

TEST_F(WandbLoggerTest, AResumeKeepsTheIdAndTheFolderAndABranchHasItsOwn) {
  WandbLogger first(options());
  const Value state = first.state_dict();
  EXPECT_EQ(first.log_dir(), scratch / "fulgur_logs/version_0");

  WandbLogger resumed(options());
  EXPECT_NE(resumed.id(), first.id());
  resumed.load_state_dict(state);
  EXPECT_EQ(resumed.id(), first.id());
  EXPECT_EQ(resumed.log_dir(), first.log_dir());

  resumed.branch_from(state);
  EXPECT_NE(resumed.id(), first.id());
  EXPECT_EQ(resumed.log_dir(), scratch / "fulgur_logs/version_1");
}

TEST_F(WandbLoggerTest, AResumeLeavesAnotherRunsFolderOfTheSameNumber) {
  const Value state = WandbLogger({.save_dir = scratch / "elsewhere"}).state_dict();
  WandbLogger(options()).state_dict();
  WandbLogger resumed(options());
  resumed.load_state_dict(state);
  EXPECT_EQ(resumed.id(), *state.find("id"));
  EXPECT_EQ(resumed.log_dir(), scratch / "fulgur_logs/version_1");
}

TEST_F(WandbLoggerTest, AnotherNameLeavesTheCheckpointsRun) {
  const Value state = WandbLogger({.name = "a", .save_dir = scratch.path()}).state_dict();
  WandbLogger renamed({.name = "b", .save_dir = scratch.path()});
  EXPECT_THAT(stderr_of([&] { renamed.load_state_dict(state); }), HasSubstr("is left as it is"));
  EXPECT_NE(renamed.id(), *state.find("id"));
  EXPECT_EQ(renamed.log_dir(), scratch / "fulgur_logs/run-b/version_0");
}

TEST_F(WandbLoggerTest, SharesItsFolderWithACsvLogger) {
  const std::vector<std::shared_ptr<Logger>> others{
      std::make_shared<CSVLogger>(CSVLoggerOptions{.save_dir = scratch.path()})};
  WandbLogger logger(options());
  detail::share_run_folder(logger, others);
  EXPECT_EQ(logger.log_dir(), others.front()->log_dir());
}

TEST_F(WandbLoggerTest, TheIdAndTheProjectMayComeFromTheEnvironment) {
  ::setenv("WANDB_PROJECT", "vision", 1);
  ::setenv("WANDB_RUN_ID", "abc", 1);
  WandbLogger logger(options());
  EXPECT_EQ(logger.id(), "abc");
  EXPECT_EQ(logger.log_dir(), scratch / "vision/run-abc/version_0");
  EXPECT_EQ(WandbLogger({.version = "own"}).id(), "own");
}

TEST_F(WandbLoggerTest, UnusableOptionsAreRefusedAtOnce) {
  const auto create = [](WandbLogger::Options given) { const WandbLogger logger(std::move(given)); };
  EXPECT_ERROR("config is not a dict", create({.config = 1}));
  EXPECT_ERROR("id is \"a/b\"", create({.id = "a/b"}));
  EXPECT_ERROR("id and version differ", create({.id = "a", .version = "b"}));
  EXPECT_ERROR("mode is \"off\". Choose one of", create({.mode = "off"}));
  EXPECT_ERROR("offline is true, but mode is \"online\"", create({.mode = "online", .offline = true}));
  EXPECT_ERROR("project is \"team/vision\"", create({.project = "team/vision"}));
  EXPECT_ERROR("resume is \"yes\"", create({.resume = "yes"}));
  EXPECT_ERROR("s3://bucket", create({.save_dir = "s3://bucket"}));
  EXPECT_ERROR("a tag is \"\"", create({.tags = {""}}));
}

}  // namespace
}  // namespace fulgur::test
