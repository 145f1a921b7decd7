// A stand-in for MLflow that fails on request. tests/interop_loggers/ has the real server.
#pragma once

#include <atomic>
#include <future>
#include <mutex>

#include <fulgur/config/from_value.h>
#include <fulgur/loggers/mlflow_logger.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/json.h"
#include "http/http.h"
#include "support/checks.h"
#include "support/http_server.h"

namespace fulgur::test {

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

}  // namespace fulgur::test
