#include "support/mlflow.h"

namespace fulgur::test {
namespace {

TEST_F(MLFlowLoggerTest, SendsNothingUntilItIsUsed) {
  MLFlowLogger(options()).finalize(Status::Success);
  EXPECT_THAT(taken(), IsEmpty());
}

TEST_F(MLFlowLoggerTest, TheStatusFollowsTheValuesOfEachCall) {
  MLFlowLogger logger(options());
  for (const auto& [ending, name] :
       {std::pair{Status::Success, "FINISHED"}, {Status::Failed, "FAILED"}, {Status::Interrupted, "KILLED"}}) {
    log_steps(logger, 0, 1);
    logger.finalize(ending);
    EXPECT_THAT(taken().back().body, HasSubstr(name));
  }
  EXPECT_EQ(logger.run_id(), "abc");
  EXPECT_THAT(taken("runs/create"), SizeIs(1));
  EXPECT_THAT(steps(), SizeIs(3));
}

TEST_F(MLFlowLoggerTest, LoggingAfterTheLastCallDoesNotLeaveTheRunOpen) {
  {
    MLFlowLogger logger(options());
    log_steps(logger, 0, 1);
    logger.finalize(Status::Failed);
    log_steps(logger, 1, 2);
  }
  EXPECT_THAT(steps(), ElementsAre(0, 1));
  EXPECT_EQ(status(), "FAILED");
}

TEST_F(MLFlowLoggerTest, BatchesKeepToTheLimits) {
  Value::Dict hparams;
  for (int i = 0; i < 250; ++i) hparams.emplace_back(detail::text("p{:03}", i), std::string(i < 120 ? 1 : 7000, '\1'));
  MLFlowLogger logger(options());
  logger.log_hyperparams(hparams);
  log_steps(logger, 0, 2500);
  logger.finalize(Status::Success);

  EXPECT_THAT(batches("metrics"), Each(SizeIs(Le(1000))));
  EXPECT_THAT(steps(), SizeIs(2500));
  EXPECT_THAT(batches("params"), Each(SizeIs(Le(100))));
  EXPECT_EQ(*batches("params").back().back().find("value"), std::string(6000, '\1'));
  std::size_t params = 0;
  for (const Value::List& batch : batches("params")) params += batch.size();
  EXPECT_EQ(params, 250);
  for (const auto& request : taken()) EXPECT_LE(request.body.size(), 1'000'000);
}

TEST_F(MLFlowLoggerTest, PassingFailuresAreRetried) {
  intercept = [failures = std::vector{503, 429, 500}](const auto& request) mutable -> std::optional<Reply> {
    if (failures.empty() || request.body.find("metrics") == std::string::npos) return std::nullopt;
    Reply reply{.status = failures.back()};
    failures.pop_back();
    return reply;
  };
  const std::string said = stderr_of([&] {
    MLFlowLogger logger(options());
    log_steps(logger, 0, 3);
    logger.finalize(Status::Success);
  });
  EXPECT_THAT(said, AllOf(HasSubstr("HTTP 500"), HasSubstr("answers again"), Not(HasSubstr("sent"))));
  EXPECT_THAT(steps(), ElementsAre(0, 1, 2));
  EXPECT_THAT(taken("runs/create"), SizeIs(1));
}

TEST_F(MLFlowLoggerTest, ASilentServerStopsNothingAndTheLossIsReported) {
  is_silent = true;
  ::setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100000", 1);
  auto small = options(10ms);
  small.max_queue = 100;
  const std::string said = stderr_of([&] {
    MLFlowLogger logger(small);
    logger.log_hyperparams(Value::Dict{{"lr", 0.1}});
    log_steps(logger, 0, 250);
    logger.finalize(Status::Success);
  });
  EXPECT_THAT(said, HasSubstr("150 metric values were dropped"));
  EXPECT_THAT(said, HasSubstr("never sent to http://" + server.authority() +
                              ": 100 metric values (steps 150 to 249), 1 params, 1 tags, the status FINISHED"));
}

TEST_F(MLFlowLoggerTest, ValuesOnTheirWayDontCountAsDropped) {
  std::promise<void> arrived;
  std::promise<void> overflowed;
  intercept = [&, first = true](const auto& request) mutable -> std::optional<Reply> {
    if (request.body.find("metrics") != std::string::npos && std::exchange(first, false)) {
      arrived.set_value();
      overflowed.get_future().wait();
    }
    return std::nullopt;
  };
  auto small = options();
  small.max_queue = 2;
  const std::string said = stderr_of([&] {
    MLFlowLogger logger(small);
    logger.log_metrics({{"a", 1}, {"b", 2}}, 0);
    arrived.get_future().wait();
    log_steps(logger, 1, 4);
    overflowed.set_value();
  });
  EXPECT_THAT(steps(), ElementsAre(0, 0, 2, 3));
  EXPECT_THAT(said, HasSubstr("1 metric values were dropped"));
}

TEST_F(MLFlowLoggerTest, ARefusedBatchIsReportedAndHoldsUpNoOther) {
  intercept = [](const auto& request) -> std::optional<Reply> {
    if (request.body.find("poison") == std::string::npos) return std::nullopt;
    return Reply{400, R"({"error_code": "INVALID_PARAMETER_VALUE", "message": "Not\u001b that."})"};
  };
  MLFlowLogger logger(options());
  const std::string said = stderr_of([&] {
    logger.log_metrics({{"poison", 1}}, 0);
    logger.finalize(Status::Success);
  });
  EXPECT_THAT(said, AllOf(HasSubstr("HTTP 400, Not\\x1b that"), HasSubstr("1 metric values were refused")));
  log_steps(logger, 1, 2);
  logger.finalize(Status::Success);
  EXPECT_THAT(steps(), ElementsAre(1));
}

TEST_F(MLFlowLoggerTest, WhatIsNotMLflowIsNamedWithoutWaiting) {
  for (const int answer : {200, 302, 404}) {
    outage = answer;
    const std::string said = stderr_of([&] {
      MLFlowLogger logger(options(24h));
      log_steps(logger, 0, 1);
    });
    EXPECT_THAT(said, AllOf(HasSubstr("Check the address"), HasSubstr("never sent")));
  }
}

TEST_F(MLFlowLoggerTest, ACheckpointCarriesWhatWasNotSent) {
  outage = 401;
  Value state;
  stderr_of([&] {
    MLFlowLogger logger(options());
    log_steps(logger, 0, 2);
    state = logger.state_dict();
  });
  outage = 0;
  MLFlowLogger resumed(options());
  resumed.load_state_dict(state);
  log_steps(resumed, 2, 3);
  resumed.finalize(Status::Success);
  EXPECT_THAT(steps(), ElementsAre(0, 1, 2));
  EXPECT_THAT(taken("runs/search").at(0).body, HasSubstr(detail::read_text(*state.find("token"), "")));
  EXPECT_EQ(status(), "FINISHED");
}

TEST_F(MLFlowLoggerTest, AnotherRunNameLeavesTheCheckpointsRun) {
  const Value state = MLFlowLogger(options()).state_dict();
  auto renamed = options();
  renamed.run_name = "second try";
  MLFlowLogger logger(renamed);
  EXPECT_THAT(stderr_of([&] { logger.load_state_dict(state); }), HasSubstr("has changed"));
  EXPECT_NE(*logger.state_dict().find("token"), *state.find("token"));
}

TEST_F(MLFlowLoggerTest, OnlyAParamThatHasChangedIsWarnedOf) {
  intercept = [](const auto& request) -> std::optional<Reply> {
    if (request.head.find("runs/create") == std::string::npos) return std::nullopt;
    return Reply{.body = R"({"run": {"info": {"run_id": "abc"}, "data": {"params": [{"key": "a", "value": "True"},
        {"key": "d", "value": "True"}]}}})"};
  };
  const std::string said =
      stderr_of([&] { MLFlowLogger(options()).log_hyperparams(Value::Dict{{"a", true}, {"d", false}}); });
  EXPECT_THAT(detail::split(detail::trim(said), '\n'), ElementsAre(HasSubstr(R"("d" is now "False")")));
}

TEST_F(MLFlowLoggerTest, PausesGrowAlsoWhileTheRunCanBeOpened) {
  std::vector<double> times;
  intercept = [&](const auto& request) -> std::optional<Reply> {
    if (request.body.find("metrics") == std::string::npos) return std::nullopt;
    const std::scoped_lock lock(mutex);
    times.push_back(detail::now());
    return times.size() <= 3 ? std::optional(Reply{.status = 503}) : std::nullopt;
  };
  EXPECT_THAT(said_by_run(options()), HasSubstr("answers again"));
  const std::scoped_lock lock(mutex);
  EXPECT_GE(times.at(3) - times.at(2), 1);
}

TEST_F(MLFlowLoggerTest, UnusableOptionsAreRefusedAtOnce) {
  const auto create = [](MLFlowLogger::Options given) { const MLFlowLogger logger(std::move(given)); };
  EXPECT_ERROR("Set tracking_uri or MLFLOW_TRACKING_URI", create({}));
  EXPECT_ERROR("run `mlflow server", create({.tracking_uri = "file:./mlruns"}));
  EXPECT_ERROR("experiment_name is \"\"", create({.experiment_name = ""}));
  EXPECT_ERROR("max_queue is 0", create({.max_queue = 0}));
  ::setenv("MLFLOW_TRACKING_TOKEN", "a\r\nb", 1);
  EXPECT_ERROR("MLFLOW_TRACKING_TOKEN has a line break", create(options()));
}

}  // namespace
}  // namespace fulgur::test
