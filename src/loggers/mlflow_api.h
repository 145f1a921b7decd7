#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <fulgur/base/error.h>
#include <fulgur/base/value.h>

#include "http/http.h"

namespace fulgur::detail {

struct MLFlowServer {
  /// Has no credentials.
  std::string address{};
  HttpSettings http{};
  bool respects_retry_after = true;
  /// Empty for the server's default.
  std::string workspace{};
};

/// The server at `tracking_uri`, or else at `MLFLOW_TRACKING_URI`, with the credentials that the environment has for
/// it.
MLFlowServer mlflow_server(const std::optional<std::string>& tracking_uri);

/// A request that failed. The message has the cause and the remedy.
struct MLFlowFailure : Error {
  enum class Kind {
    Passing,  ///< The server is away or busy.
    Lasting,  ///< The address, the credentials or the run are wrong.
    Content,  ///< The server will never take this request, but may take others.
  };

  MLFlowFailure(Kind of_kind, const std::string& message, std::string error_code = {}, std::chrono::seconds pause = {})
      : Error(message), kind(of_kind), code(std::move(error_code)), retry_after(pause) {}

  Kind kind;
  /// MLflow's own, such as `RESOURCE_DOES_NOT_EXIST`.
  std::string code;
  /// How long the server wants to be left alone.
  std::chrono::seconds retry_after;
};

/// Requests to version 2.0 of MLflow's REST API. Each is tried once, and returns the reply or throws `MLFlowFailure`.
class MLFlowApi {
 public:
  MLFlowApi(MLFlowServer server, std::function<bool()> cancelled);

  Value get(std::string_view endpoint_and_query) { return request(endpoint_and_query, std::nullopt); }
  Value post(std::string_view endpoint, Value::Dict content);

 private:
  Value request(std::string_view endpoint, const std::optional<std::string>& json);
  /// A server from before workspaces would ignore the header, and put the run among everyone's.
  void require_workspaces();
  Value content_or_failure(const HttpReply& reply) const;

  MLFlowServer server_;
  bool has_workspaces_ = false;
  HttpClient http_;
};

}  // namespace fulgur::detail
