// Against a stand-in that fails on request. tests/interop_loggers/ has the real server.

#include <fulgur/loggers/mlflow_logger.h>

#include <atomic>
#include <future>
#include <mutex>

#include <fulgur/config/from_value.h>

#include "base/clock.h"
#include "base/http.h"
#include "base/text.h"
#include "config/json.h"
#include "support/checks.h"
#include "support/http_server.h"

namespace fulgur::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::Le;
using ::testing::SizeIs;
using Reply = HttpServer::Reply;

class MLFlowLoggerTest : public ::testing::Test {
 protected:
  MLFlowLoggerTest() { clear_environment(); }
  ~MLFlowLoggerTest() override { clear_environment(); }

  static void clear_environment() {
    for (const std::string name : {"URI", "USERNAME", "PASSWORD", "TOKEN"})
      ::unsetenv(("MLFLOW_TRACKING_" + name).c_str());
    for (const char* name :
         {"MLFLOW_ALLOW_HTTP_REDIRECTS", "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_WORKSPACE",
          "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY", "NO_PROXY"})
      ::unsetenv(name);
    ::setenv("no_proxy", "127.0.0.1", 1);
  }

  MLFlowLogger::Options options(Duration flush_timeout = 120s) const {
    return {.flush_timeout = flush_timeout, .tracking_uri = "http://" + server.authority()};
  }

  static void log_steps(Logger& logger, int from, int to) {
    for (int step = from; step < to; ++step) logger.log_metrics({{"loss", 0.5}}, step);
  }

  /// The requests to `endpoint` that the server has carried out.
  std::vector<HttpServer::Request> taken(std::string_view endpoint = "") {
    const std::scoped_lock lock(mutex);
    std::vector<HttpServer::Request> found = requests;
    std::erase_if(found, [&](const auto& request) { return request.head.find(endpoint) == std::string::npos; });
    return found;
  }

  std::vector<Value::List> batches(std::string_view kind) {
    std::vector<Value::List> lists;
    for (const auto& request : taken("log-batch")) {
      const Value content = detail::parse_json(request.body, 8);
      if (const Value* list = content.find(kind)) lists.push_back(*list->get_if<Value::List>());
    }
    return lists;
  }

  std::vector<std::int64_t> steps() {
    std::vector<std::int64_t> all;
    for (const Value::List& batch : batches("metrics")) {
      for (const Value& point : batch) all.push_back(detail::read_integer(*point.find("step"), "step"));
    }
    return all;
  }

  std::string status() {
    return detail::read_text(*detail::parse_json(taken("update").back().body, 8).find("status"), "");
  }

  /// All that a short run says.
  static std::string said_by_run(const MLFlowLogger::Options& given) {
    return stderr_of([&] {
      MLFlowLogger logger(given);
      log_steps(logger, 0, 1);
    });
  }

  static std::string path_of(const HttpServer::Request& request) {
    return std::string(detail::split(request.head, ' ').at(1));
  }

  static Reply redirect(int status, const std::string& location) {
    return {status, "", "Location: " + location + "\r\n"};
  }

  std::optional<Reply> answer(const HttpServer::Request& request) {
    if (is_silent) return std::nullopt;
    if (outage != 0) return Reply{outage, "<html>"};
    if (auto special = intercept ? intercept(request) : std::nullopt) return special;
    const std::scoped_lock lock(mutex);
    requests.push_back(request);
    return Reply{.body = R"({"experiment": {"experiment_id": "1"}, "run": {"info": {"run_id": "abc"}}})"};
  }

  std::atomic<bool> is_silent = false;
  std::atomic<int> outage = 0;
  HttpServer::Handler intercept;
  std::mutex mutex;
  std::vector<HttpServer::Request> requests;
  HttpServer server{[this](const auto& request) { return answer(request); }};
};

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

TEST_F(MLFlowLoggerTest, CredentialsComeFromTheEnvironment) {
  const auto head = [&] {
    MLFlowLogger().log_metrics({{"loss", 1}}, 0);
    return taken().back().head;
  };
  ::setenv("MLFLOW_TRACKING_URI", ("http://" + server.authority() + "/base/").c_str(), 1);
  EXPECT_THAT(head(), AllOf(HasSubstr(" /base/api/2.0/mlflow/runs/"), Not(HasSubstr("Authorization"))));
  ::setenv("MLFLOW_TRACKING_TOKEN", "t0ken\n", 1);
  EXPECT_THAT(head(), HasSubstr("Authorization: Bearer t0ken\r\n"));
  ::setenv("MLFLOW_TRACKING_URI", ("http://a:%40@" + server.authority()).c_str(), 1);
  EXPECT_THAT(head(), HasSubstr("Authorization: Basic YTpA\r\n"));
  ::setenv("MLFLOW_TRACKING_USERNAME", "b", 1);
  ::setenv("MLFLOW_TRACKING_PASSWORD", "c", 1);
  EXPECT_THAT(head(), HasSubstr("Authorization: Basic Yjpj\r\n"));
}

TEST_F(MLFlowLoggerTest, CredentialsAreNeverShownOrSaved) {
  outage = 401;
  ::setenv("MLFLOW_TRACKING_URI", ("http://me:s3cret@" + server.authority()).c_str(), 1);
  Value state;
  const std::string said = stderr_of([&] {
    MLFlowLogger logger;
    log_steps(logger, 0, 1);
    state = logger.state_dict();
  });
  EXPECT_THAT(said, AllOf(HasSubstr("HTTP 401. Check MLFLOW_TRACKING_USERNAME"), Not(HasSubstr("s3cret"))));
  EXPECT_THAT(detail::to_json(state), Not(HasSubstr("s3cret")));

  for (const std::string start : {"http://me:s3cret@", "postgresql://me:s3cret@", "http://127.0.0.1:1/s3cret@"}) {
    EXPECT_THAT(error_of([&] { const MLFlowLogger logger({.tracking_uri = start + server.authority()}); }),
                AllOf(HasSubstr("tracking_uri"), Not(HasSubstr("s3cret"))));
  }
}

TEST_F(MLFlowLoggerTest, ARedirectKeepsTheBodyAndOnTheSameServerTheCredentials) {
  ::setenv("MLFLOW_TRACKING_TOKEN", "t0ken", 1);
  std::atomic<int> status = 0;
  intercept = [&](const auto& request) -> std::optional<Reply> {
    if (path_of(request).starts_with("/new/")) return std::nullopt;
    return redirect(status, "/new" + path_of(request));
  };
  for (const int each : {301, 302, 307, 308}) {
    status = each;
    EXPECT_EQ(said_by_run(options()), "");
  }
  EXPECT_THAT(steps(), SizeIs(4));
  for (const auto& request : taken()) EXPECT_THAT(request.head, HasSubstr("Authorization: Bearer t0ken"));

  ::setenv("MLFLOW_ALLOW_HTTP_REDIRECTS", "False", 1);
  EXPECT_THAT(said_by_run(options()), HasSubstr("HTTP 308"));
}

TEST_F(MLFlowLoggerTest, CredentialsDontFollowARedirectToAnotherServer) {
  std::atomic<int> without_credentials = 0;
  const HttpServer front([&](const auto& request) {
    if (request.head.find("Authorization") == std::string::npos) ++without_credentials;
    return redirect(307, "http://" + server.authority() + path_of(request));
  });
  ::setenv("MLFLOW_TRACKING_TOKEN", "t0ken", 1);
  for (const std::string user : {"", "me:s3cret@"}) {
    ::setenv("MLFLOW_TRACKING_URI", ("http://" + user + front.authority()).c_str(), 1);
    EXPECT_EQ(said_by_run({}), "");
  }
  EXPECT_EQ(without_credentials, 0);
  EXPECT_THAT(steps(), SizeIs(2));
  for (const auto& request : taken()) EXPECT_THAT(request.head, Not(HasSubstr("Authorization")));
}

TEST_F(MLFlowLoggerTest, CredentialsFollowOnlyWithinAHost) {
  for (const char* to : {"http://a.test/b", "http://A.test:80/", "https://a.test/", "https://a.test:443/"})
    EXPECT_TRUE(detail::keeps_credentials("http://a.test/", to)) << to;
  for (const char* to : {"http://b.test/", "http://b.a.test/", "http://a.test:81/", "https://a.test:80/"})
    EXPECT_FALSE(detail::keeps_credentials("http://a.test/", to)) << to;
  EXPECT_FALSE(detail::keeps_credentials("https://a.test/", "http://a.test/"));
}

TEST_F(MLFlowLoggerTest, ARedirectInACircleOrToAFileIsNotFollowed) {
  const Scratch scratch;
  write_file(scratch / "reply", "{}");
  intercept = [&](const auto& request) {
    return redirect(302, path_of(request).starts_with("/round") ? "/round" : "file://" + (scratch / "reply").string());
  };
  detail::HttpClient client({.follows_redirects = true}, [] { return false; });
  EXPECT_EQ(client.send({.url = "http://" + server.authority() + "/round"}).body, "more than 30 redirects in a row");
  EXPECT_EQ(client.send({.url = "http://" + server.authority()}).status, 302);
}

TEST_F(MLFlowLoggerTest, RetryAfterIsWaitedForEvenAtTheEndOfACall) {
  std::vector<double> times;
  intercept = [&](const auto&) -> std::optional<Reply> {
    const std::scoped_lock lock(mutex);
    times.push_back(detail::now());
    return times.size() == 1 ? std::optional(Reply{429, "", "Retry-After: 1\r\n"}) : std::nullopt;
  };
  EXPECT_THAT(said_by_run(options()), HasSubstr("HTTP 429. It asks for a pause of 1 s"));
  EXPECT_THAT(steps(), SizeIs(1));
  const std::scoped_lock lock(mutex);
  EXPECT_GE(times.at(1) - times.at(0), 1);
}

TEST_F(MLFlowLoggerTest, APauseBeyondTheTimeoutIsNotWaitedForAndMayBeIgnored) {
  intercept = [asked = 0](const auto&) mutable -> std::optional<Reply> {
    if (++asked > 2) return std::nullopt;
    return Reply{503, "", "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT\r\n"};
  };
  EXPECT_THAT(said_by_run(options(1h)), AllOf(HasSubstr("a pause of 21600 s"), HasSubstr("never sent")));
  ::setenv("MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER", "false", 1);
  EXPECT_THAT(said_by_run(options(1h)), AllOf(HasSubstr("HTTP 503"), HasSubstr("answers again")));
}

TEST_F(MLFlowLoggerTest, TheProxyIsChosenAsPythonChoosesIt) {
  std::atomic<int> proxied = 0;
  const HttpServer proxy([&](const auto& request) {
    ++proxied;
    return answer(request);
  });
  const auto uses_proxy = [&] {
    EXPECT_EQ(said_by_run(options()), "");
    return proxied.exchange(0) > 0;
  };
  ::unsetenv("no_proxy");
  ::setenv("HTTP_PROXY", proxy.authority().c_str(), 1);
  EXPECT_TRUE(uses_proxy());
  for (const std::string& exception : {std::string("127.0.0.1"), "a.test, " + server.authority(), std::string("*")}) {
    ::setenv("NO_PROXY", exception.c_str(), 1);
    EXPECT_FALSE(uses_proxy()) << exception;
  }
  ::setenv("NO_PROXY", proxy.authority().c_str(), 1);
  EXPECT_TRUE(uses_proxy());
  ::setenv("http_proxy", "", 1);
  EXPECT_FALSE(uses_proxy());
  ::setenv("ALL_PROXY", proxy.authority().c_str(), 1);
  EXPECT_TRUE(uses_proxy());

  for (const std::string start : {"http://me:s3cret/@", "odd://me:s3cret@"}) {
    ::setenv("http_proxy", (start + proxy.authority()).c_str(), 1);
    EXPECT_THAT(said_by_run(options(500ms)), AllOf(HasSubstr("never sent"), Not(HasSubstr("s3cret"))));
  }
}

TEST_F(MLFlowLoggerTest, AParamThatAnEarlierVersionSpeltAsJsonHasNotChanged) {
  intercept = [](const auto& request) -> std::optional<Reply> {
    if (request.head.find("runs/create") == std::string::npos) return std::nullopt;
    return Reply{.body = R"({"run": {"info": {"run_id": "abc"}, "data": {"params": [{"key": "a", "value": "true"},
        {"key": "b", "value": "1.0e-05"}, {"key": "c", "value": "[\"x\",null]"}, {"key": "d", "value": "true"}]}}})"};
  };
  const std::string said = stderr_of([&] {
    MLFlowLogger(options()).log_hyperparams(
        Value::Dict{{"a", true}, {"b", 1e-5}, {"c", Value::List{"x", Value()}}, {"d", false}});
  });
  EXPECT_THAT(detail::split(detail::trim(said), '\n'), ElementsAre(HasSubstr(R"("d" is now "False")")));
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
