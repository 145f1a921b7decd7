#include "loggers/mlflow_api.h"

#include <algorithm>
#include <cstdlib>

#include "base/messages.h"
#include "base/terminal.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

using Kind = MLFlowFailure::Kind;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// Its messages don't show the address, which may have a password in it.
Url checked_url(const std::optional<std::string>& tracking_uri) {
  const std::string given = tracking_uri.value_or(variable("MLFLOW_TRACKING_URI"));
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
  HttpSettings http{.authority_file = variable("MLFLOW_TRACKING_SERVER_CERT_PATH"),
                    .bearer_token = std::string(trim(variable("MLFLOW_TRACKING_TOKEN"))),
                    .client_certificate_file = variable("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
                    .password = url.password,
                    .username = url.username};
  require(printable(http.bearer_token) == http.bearer_token,
          "MLFlowLogger: MLFLOW_TRACKING_TOKEN has a line break or another control character in it. Remove that.");
  // As in MLflow's client, a name counts only together with a password, and then goes before a token.
  const std::string username = variable("MLFLOW_TRACKING_USERNAME");
  const std::string password = variable("MLFLOW_TRACKING_PASSWORD");
  if (!username.empty() && !password.empty()) {
    http.username = username;
    http.password = password;
  }
  const std::string insecure = variable("MLFLOW_TRACKING_INSECURE_TLS");
  http.verify_server = insecure != "true" && insecure != "True" && insecure != "TRUE" && insecure != "1";
  if (const std::string timeout = variable("MLFLOW_HTTP_REQUEST_TIMEOUT"); !timeout.empty()) {
    http.timeout_seconds = parse_number<int>(timeout).value_or(0);
    require(http.timeout_seconds > 0,
            "MLFlowLogger: MLFLOW_HTTP_REQUEST_TIMEOUT is {:?}. Set it to a whole number of seconds, 1 or more.",
            timeout);
  }
  return {.address = url.address, .http = std::move(http)};
}

MLFlowApi::MLFlowApi(const MLFlowServer& server, std::function<bool()> cancelled)
    : address_(server.address), http_(server.http, std::move(cancelled)) {}

Value MLFlowApi::post(std::string_view endpoint, Value::Dict content) {
  std::erase_if(content, [](const auto& entry) { return entry.second.is_null(); });
  return request(endpoint, to_json(std::move(content)));
}

Value MLFlowApi::request(std::string_view endpoint, const std::optional<std::string>& json) {
  const HttpReply reply = http_.request(text("{}/api/2.0/mlflow/{}", address_, endpoint), json);
  if (reply.status == 0) throw MLFlowFailure(Kind::Passing, printable(reply.body));
  Value content = content_of(reply.body);
  if (reply.status != 200 || !content.get_if<Value::Dict>()) throw failure_of(reply.status, content);
  return content;
}

}  // namespace fulgur::detail
