#include "storage/s3_client.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <random>
#include <thread>
#include <utility>

#include "base/input.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr std::string_view letters_of_hosts = "abcdefghijklmnopqrstuvwxyz0123456789-";

/// The first of these variables that has a value.
std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string_view value = trim(std::getenv(name) ? std::getenv(name) : "");
    if (!value.empty()) return std::string(value);
  }
  return {};
}

std::string encoded_key(std::string_view key) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(key, '/')) parts.push_back(url_encoded(part));
  return join(parts, "/");
}

/// Each thread keeps its connection open.
HttpClient& connection_for(const S3Settings& settings) {
  thread_local std::unique_ptr<HttpClient> client;
  thread_local S3Settings in_use;
  if (!client || settings != in_use) {
    const HttpSettings http{.authority_file = settings.authority_file,
                            .aws_region = settings.region,
                            .password = settings.secret_key,
                            .stall_seconds = 60,
                            .timeout_seconds = 0,
                            .username = settings.access_key};
    client = std::make_unique<HttpClient>(http, [] { return false; });
    in_use = settings;
  }
  return *client;
}

S3Reply send_once(const S3Settings& settings, const S3Request& request) {
  HttpRequest http{.method = request.method,
                   .url = settings.address_of(request.name),
                   .headers = request.headers,
                   .body = request.body};
  for (char separator = '?'; const auto& [name, value] : request.query)
    http.url += text("{}{}={}", std::exchange(separator, '&'), name, url_encoded(value));
  if (request.method == "PUT" || request.method == "POST")
    http.headers.emplace_back("Content-Type: application/octet-stream");
  if (!settings.session_token.empty()) http.headers.push_back("x-amz-security-token: " + settings.session_token);

  S3Reply reply{connection_for(settings).send(http)};
  if (reply.status == 0 || (reply.is_success() && !request.returns_xml)) return reply;
  const std::optional<XmlElement> xml = plugin<XmlPlugin>().parse(reply.body);
  if (!xml && reply.is_success()) return {{.body = "its reply is not the XML of S3"}};
  reply.xml = xml.value_or(XmlElement());
  return reply;
}

bool may_pass(const S3Reply& reply) {
  constexpr std::array statuses{0L, 408L, 429L, 500L, 502L, 503L, 504L};
  constexpr std::array codes{"ConditionalRequestConflict", "InternalError", "RequestTimeout", "SlowDown"};
  return std::ranges::count(statuses, reply.status) + std::ranges::count(codes, reply.code()) > 0;
}

/// Partly random, so that the ranks of a job don't all come back at once.
std::chrono::duration<double> pause_after(int attempt, const S3Reply& reply) {
  const double longest = std::min(0.1 * std::exp2(attempt), 20.0);
  std::random_device chance;
  const std::chrono::duration<double> asked = std::min(reply.retry_after, std::chrono::seconds(60));
  return std::max(asked, std::chrono::duration<double>(std::uniform_real_distribution(longest / 2, longest)(chance)));
}

std::string cause_of(const S3Reply& reply) {
  std::string cause = reply.status == 0 ? reply.body : text("status {}", reply.status);
  for (const std::string& detail : {reply.code(), reply.xml["Message"]}) cause += detail.empty() ? "" : ", " + detail;
  if (cause.ends_with('.')) cause.pop_back();
  return cause;
}

std::string remedy_for(const S3Settings& settings, const S3Reply& reply) {
  const std::string region = reply.header("x-amz-bucket-region");
  if (!region.empty() && region != settings.region) return text("Set AWS_REGION to {}.", region);
  if (reply.code() == "NoSuchBucket") return "Create the bucket, or check its name.";
  if (reply.code() == "RequestTimeTooSkewed") return "Set this machine's clock.";
  if (may_pass(reply))
    return "Check the server and AWS_ENDPOINT_URL. With a higher AWS_MAX_ATTEMPTS, Fulgur waits longer.";
  if (reply.status == 401 || reply.status == 403 || reply.code().ends_with("Token"))
    return "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and what they permit.";
  return "Check the path, AWS_REGION and AWS_ENDPOINT_URL.";
}

}  // namespace

S3Name S3Name::of(const std::filesystem::path& url) {
  std::string_view rest = url.native();
  rest.remove_prefix(rest.starts_with("s3://") ? 5 : 4);
  if (rest.ends_with("/.")) rest.remove_suffix(1);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::size_t slash = rest.find('/');
  S3Name name{std::string(rest.substr(0, slash))};
  // It is not shown, since it may be "key:secret@bucket".
  require(
      name.bucket.find(':') == std::string::npos,
      "an s3:// URL has a colon in its bucket's name. Write s3://bucket/key, and put the server and the credentials "
      "in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
  };
  require(!name.bucket.empty() && name.bucket.front() != '.' && std::ranges::all_of(name.bucket, is_allowed),
          "{:?} doesn't start with the name of a bucket. Write s3://bucket/key.", url.string());
  if (slash == std::string_view::npos) return name;
  name.key = rest.substr(slash + 1);
  for (const char* part : {"//", "/./", "/../"}) {
    require(text("/{}/", name.key).find(part) == std::string::npos,
            "{:?} has {:?} in its key, which S3 takes literally and a path doesn't. Write the key without it.",
            url.string(), part);
  }
  return name;
}

std::string S3Name::encoded() const { return '/' + bucket + (key.empty() ? "" : '/' + encoded_key(key)); }

S3Settings S3Settings::from_environment() {
  S3Settings settings{.access_key = first_variable({"AWS_ACCESS_KEY_ID"}),
                      .authority_file = first_variable({"AWS_CA_BUNDLE"}),
                      .endpoint = first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                      .region = first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}),
                      .secret_key = first_variable({"AWS_SECRET_ACCESS_KEY"}),
                      .session_token = first_variable({"AWS_SESSION_TOKEN"})};
  if (!settings.endpoint.empty()) {
    const std::optional<Url> url = parse_http_url(settings.endpoint);
    require(url && url->username.empty(),
            "AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL is no server's address. Write it like https://host:9000.");
    settings.endpoint = url->address;
  }
  require(
      !settings.access_key.empty() && !settings.secret_key.empty(),
      "s3:// needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: Fulgur reads neither ~/.aws nor the "
      "role of the machine. `aws configure export-credentials --format env` prints them.");
  if (settings.region.empty()) settings.region = "us-east-1";
  require(!settings.endpoint.empty() || settings.region.find_first_not_of(letters_of_hosts) == std::string::npos,
          "AWS_REGION or AWS_DEFAULT_REGION is {:?}. Set it to a region such as eu-west-1.", settings.region);
  if (const std::string attempts = first_variable({"AWS_MAX_ATTEMPTS"}); !attempts.empty()) {
    settings.max_attempts = parse_number<int>(attempts).value_or(0);
    require(settings.max_attempts > 0, "AWS_MAX_ATTEMPTS is {:?}. Set it to 1 or more.", attempts);
  }
  return settings;
}

// AWS's certificates don't cover a bucket with a dot in its name, so such a one goes into the path.
std::string S3Settings::address_of(const S3Name& name) const {
  if (!endpoint.empty()) return endpoint + name.encoded();
  const std::string host = text("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  if (name.bucket.find_first_not_of(letters_of_hosts) != std::string::npos) return "https://" + host + name.encoded();
  return text("https://{}.{}/{}", name.bucket, host, encoded_key(name.key));
}

S3Reply try_s3(const S3Request& request) try {
  const S3Settings settings = S3Settings::from_environment();
  for (int attempt = 1;; ++attempt) {
    S3Reply reply = send_once(settings, request);
    if (!may_pass(reply) || !request.retries || attempt == settings.max_attempts) return reply;
    if (attempt == 4) {
      warn("S3 keeps failing for {:?}: {}. Trying up to {} times.", request.name.url(), cause_of(reply),
           settings.max_attempts);
    }
    std::this_thread::sleep_for(pause_after(attempt, reply));
  }
} catch (const Error& error) {
  throw Unreadable(Unreadable(EIO), error.what());
}

void fail_s3(const S3Request& request, const S3Reply& reply) {
  const S3Settings settings = S3Settings::from_environment();
  throw Unreadable(Unreadable(EIO), text("{} {} failed: {}. {}", request.method, settings.address_of(request.name),
                                         cause_of(reply), remedy_for(settings, reply)));
}

S3Reply ask_s3(const S3Request& request) {
  S3Reply reply = try_s3(request);
  if (!reply.is_success()) fail_s3(request, reply);
  return reply;
}

}  // namespace fulgur::detail
