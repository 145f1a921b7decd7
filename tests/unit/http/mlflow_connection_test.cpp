// Credentials, redirects, pauses and proxies.
#include "support/mlflow.h"

namespace fulgur::test {
namespace {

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
  const auto keeps_credentials = detail::plugin<detail::CurlPlugin>().keeps_credentials;
  for (const char* to : {"http://a.test/b", "http://A.test:80/", "https://a.test/", "https://a.test:443/"})
    EXPECT_TRUE(keeps_credentials("http://a.test/", to)) << to;
  for (const char* to : {"http://b.test/", "http://b.a.test/", "http://a.test:81/", "https://a.test:80/"})
    EXPECT_FALSE(keeps_credentials("http://a.test/", to)) << to;
  EXPECT_FALSE(keeps_credentials("https://a.test/", "http://a.test/"));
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

}  // namespace
}  // namespace fulgur::test
