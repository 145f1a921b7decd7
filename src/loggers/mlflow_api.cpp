#include "loggers/mlflow_api.h"

#include <algorithm>

#include "base/messages.h"
#include "base/terminal.h"
#include "config/json.h"
#include "launch/environment.h"

namespace fulgur::detail {
namespace {

using Kind = MLFlowFailure::Kind;

/// As in urllib3, which MLflow's client uses.
constexpr std::chrono::hours longest_retry_after(6);

bool flag_variable(const char* name, bool if_unset) {
  const auto value = variable(name);
  return value ? lowercase(*value) == "true" || value == "1" : if_unset;
}

/// For a value that goes into a header.
std::string one_line_variable(const char* name) {
  std::string value(trim(variable(name).value_or("")));
  require(printable(value) == value,
          "MLFlowLogger: {} has a line break or another control character in it. Remove that.", name);
  return value;
}

/// MLflow's own variable, and then those of the library that its client uses.
std::string trusted_authorities() {
  for (const char* name : {"MLFLOW_TRACKING_SERVER_CERT_PATH", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (const auto path = variable(name)) return *path;
  }
  return "";
}

/// Its messages don't show the address, which may have a password in it.
Url checked_url(const std::optional<std::string>& tracking_uri) {
  const std::string given = tracking_uri.value_or(variable("MLFLOW_TRACKING_URI").value_or(""));
  require(!given.empty(),
          "MLFlowLogger: no server is given. Set tracking_uri or MLFLOW_TRACKING_URI to its address, such as "
          "http://127.0.0.1:5000 for the one that `mlflow server` starts.");
  const auto url = parse_http_url(std::string(trim(given)));
  require(url.has_value(),
          "MLFlowLogger: {} is not of the form http://host:port/path or https://host:port/path. To log to a folder or "
          "a database, run `mlflow server --backend-store-uri` on it, and give that server's address.",
          tracking_uri ? "tracking_uri" : "MLFLOW_TRACKING_URI");
  require(!tracking_uri || (url->username.empty() && url->password.empty()),
          "MLFlowLogger: tracking_uri has credentials in it, and options get saved with a run. Move them to "
          "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.");
  return *url;
}

/// Null unless `body` is JSON. Proxies answer in HTML.
Value content_of(const std::string& body) try { return parse_json(body, 32); } catch (const Error&) {
  return {};
}

std::string text_in(const Value& content, std::string_view key) {
  const Value* entry = content.find(key);
  return entry && entry->get_if<std::string>() ? *entry->get_if<std::string>() : "";
}

MLFlowFailure failure_of(long status, const Value& content) {
  if (status == 401 || status == 403) {
    return {Kind::Lasting,
            text("HTTP {}. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD or MLFLOW_TRACKING_TOKEN, and "
                 "the server's --allowed-hosts",
                 status)};
  }
  if (status == 407) return {Kind::Lasting, "HTTP 407. Check the name and password in the proxy's address"};
  const std::string code = text_in(content, "error_code");
  std::string cause = text("HTTP {}", status);
  if (!code.empty()) cause += text(", {:.300}", printable(text_in(content, "message")));
  if (cause.ends_with('.')) cause.pop_back();
  if (status == 408 || status == 429 || status >= 500) return {Kind::Passing, cause, code};
  if (status == 400 || status == 413) return {Kind::Content, cause, code};
  if (code.empty()) cause += ", which is not an answer of MLflow's API. Check the address";
  return {Kind::Lasting, cause, code};
}

}  // namespace

MLFlowServer mlflow_server(const std::optional<std::string>& tracking_uri) {
  const Url url = checked_url(tracking_uri);
  HttpSettings http{.authority_file = trusted_authorities(),
                    .bearer_token = one_line_variable("MLFLOW_TRACKING_TOKEN"),
                    .client_certificate_file = variable("MLFLOW_TRACKING_CLIENT_CERT_PATH").value_or(""),
                    .follows_redirects = flag_variable("MLFLOW_ALLOW_HTTP_REDIRECTS", true),
                    .password = url.password,
                    .username = url.username,
                    .verify_server = !flag_variable("MLFLOW_TRACKING_INSECURE_TLS", false)};
  if (!http.verify_server && variable("MLFLOW_TRACKING_SERVER_CERT_PATH")) {
    warn(
        "MLFlowLogger: MLFLOW_TRACKING_INSECURE_TLS is set, so MLFLOW_TRACKING_SERVER_CERT_PATH is ignored, and any "
        "certificate is accepted. Unset one of them.");
  }
  // As in MLflow's client, a name counts only together with a password, and then goes before a token.
  const auto username = variable("MLFLOW_TRACKING_USERNAME");
  const auto password = variable("MLFLOW_TRACKING_PASSWORD");
  if (username && password) {
    http.username = *username;
    http.password = *password;
  }
  if (const auto timeout = variable("MLFLOW_HTTP_REQUEST_TIMEOUT")) {
    http.timeout_seconds = parse_number<int>(*timeout).value_or(0);
    require(http.timeout_seconds > 0,
            "MLFlowLogger: MLFLOW_HTTP_REQUEST_TIMEOUT is {:?}. Set it to a whole number of seconds, 1 or more.",
            *timeout);
  }
  return {.address = url.address,
          .http = std::move(http),
          .respects_retry_after = flag_variable("MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER", true),
          .workspace = one_line_variable("MLFLOW_WORKSPACE")};
}

MLFlowApi::MLFlowApi(MLFlowServer server, std::function<bool()> cancelled)
    : server_(std::move(server)), http_(server_.http, std::move(cancelled)) {}

Value MLFlowApi::post(std::string_view endpoint, Value::Dict content) {
  std::erase_if(content, [](const auto& entry) { return entry.second.is_null(); });
  return request(endpoint, to_json(std::move(content)));
}

Value MLFlowApi::request(std::string_view endpoint, const std::optional<std::string>& json) {
  HttpRequest request{.url = text("{}/api/2.0/mlflow/{}", server_.address, endpoint)};
  if (!server_.workspace.empty()) {
    require_workspaces();
    request.headers.push_back("X-MLFLOW-WORKSPACE: " + server_.workspace);
  }
  if (json) {
    request.method = "POST";
    request.headers.emplace_back("Content-Type: application/json");
    request.body = *json;
  }
  return content_or_failure(http_.send(request));
}

void MLFlowApi::require_workspaces() {
  if (has_workspaces_) return;
  // Older servers lack this address. Newer ones without workspaces would answer the header with HTTP 500.
  const HttpReply reply = http_.send({.url = server_.address + "/api/3.0/mlflow/server-info"});
  const Value info = reply.status == 404 ? Value() : content_or_failure(reply);
  const Value* enabled = info.find("workspaces_enabled");
  has_workspaces_ = enabled != nullptr && *enabled == true;
  if (has_workspaces_) return;
  throw MLFlowFailure(Kind::Lasting, text("MLFLOW_WORKSPACE is {:?}, but the server has no workspaces. Start it with "
                                          "--enable-workspaces, or unset the variable",
                                          server_.workspace));
}

Value MLFlowApi::content_or_failure(const HttpReply& reply) const {
  if (reply.status == 0) throw MLFlowFailure(Kind::Passing, printable(reply.body));
  Value content = content_of(reply.body);
  if (reply.status == 200 && content.get_if<Value::Dict>()) return content;
  const MLFlowFailure failure = failure_of(reply.status, content);
  const bool may_pass = failure.kind == Kind::Passing || reply.status == 413;
  if (!may_pass || !server_.respects_retry_after || reply.retry_after.count() <= 0) throw MLFlowFailure(failure);
  const std::chrono::seconds pause = std::min<std::chrono::seconds>(reply.retry_after, longest_retry_after);
  throw MLFlowFailure(Kind::Passing, text("{}. It asks for a pause of {} s", failure.what(), pause.count()), {}, pause);
}

}  // namespace fulgur::detail
