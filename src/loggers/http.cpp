#include "loggers/http.h"

#include <array>

#include "base/messages.h"

#ifdef FULGUR_WITH_CURL

#include <curl/curl.h>

namespace fulgur::detail {
namespace {

constexpr std::size_t max_reply_bytes = 64U << 20U;
constexpr long connect_timeout_seconds = 10;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// Takes over text that libcurl has allocated.
std::string adopt(char* characters) {
  const Owned<void> owner(characters, curl_free);
  return characters ? characters : "";
}

std::string url_part(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* characters = nullptr;
  curl_url_get(url, part, &characters, flags);
  return adopt(characters);
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  require(handle != nullptr, "libcurl could not start. Check its installation.");
  return handle;
}

std::size_t collect(char* bytes, std::size_t /*always_one*/, std::size_t count, void* destination) {
  auto& body = *static_cast<std::string*>(destination);
  if (body.size() + count > max_reply_bytes) return 0;
  body.append(bytes, count);
  return count;
}

int ask_to_cancel(void* cancelled, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(cancelled))() ? 1 : 0;
}

}  // namespace

std::optional<Url> parse_http_url(const std::string& url) {
  const Owned<CURLU> parts(curl_url(), curl_url_cleanup);
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const std::string scheme = url_part(parts.get(), CURLUPART_SCHEME);
  if ((scheme != "http" && scheme != "https") || url.find_first_of("?#") != std::string::npos) return std::nullopt;
  // A password with a slash in it would be taken for a port and a path, and so be shown.
  if (url_part(parts.get(), CURLUPART_PATH).find('@') != std::string::npos) return std::nullopt;
  Url result{.password = url_part(parts.get(), CURLUPART_PASSWORD, CURLU_URLDECODE),
             .username = url_part(parts.get(), CURLUPART_USER, CURLU_URLDECODE)};
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD}) curl_url_set(parts.get(), secret, nullptr, 0);
  result.address = url_part(parts.get(), CURLUPART_URL);
  result.address.erase(result.address.find_last_not_of('/') + 1);
  return result;
}

std::string url_encoded(std::string_view word) {
  return word.empty() ? "" : adopt(curl_easy_escape(nullptr, word.data(), static_cast<int>(word.size())));
}

struct HttpClient::Impl {
  std::function<bool()> cancelled;
  std::array<char, CURL_ERROR_SIZE> error{};
  Owned<curl_slist> headers{curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all};
  Owned<CURL> handle{new_handle(), curl_easy_cleanup};
};

HttpClient::HttpClient(const HttpSettings& settings, std::function<bool()> cancelled)
    : impl_(std::make_unique<Impl>()) {
  impl_->cancelled = std::move(cancelled);
  CURL* handle = impl_->handle.get();
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "fulgur");
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, impl_->headers.get());
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, impl_->error.data());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, ask_to_cancel);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &impl_->cancelled);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, connect_timeout_seconds);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, static_cast<long>(settings.timeout_seconds));

  if (!settings.username.empty()) {
    curl_easy_setopt(handle, CURLOPT_USERNAME, settings.username.c_str());
    curl_easy_setopt(handle, CURLOPT_PASSWORD, settings.password.c_str());
  } else if (!settings.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, settings.bearer_token.c_str());
  }
  if (!settings.authority_file.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, settings.authority_file.c_str());
  if (!settings.client_certificate_file.empty()) {
    curl_easy_setopt(handle, CURLOPT_SSLCERT, settings.client_certificate_file.c_str());
  }
  if (!settings.verify_server) {
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, 0L);
  }
}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::request(const std::string& url, const std::optional<std::string>& json) {
  CURL* handle = impl_->handle.get();
  HttpReply reply;
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &reply.body);
  if (json) {
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, json->c_str());
  } else {
    curl_easy_setopt(handle, CURLOPT_HTTPGET, 1L);
  }
  if (const CURLcode code = curl_easy_perform(handle); code != CURLE_OK) {
    return {.body = impl_->error.front() != '\0' ? impl_->error.data() : curl_easy_strerror(code)};
  }
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace fulgur::detail

#else

namespace fulgur::detail {
namespace {

[[noreturn]] void refuse() {
  fail(
      "MLFlowLogger: this Fulgur was built without libcurl, and so can't reach a server. Install libcurl with its "
      "headers and build Fulgur again, or use another logger.");
}

}  // namespace

struct HttpClient::Impl {};

std::optional<Url> parse_http_url(const std::string&) { refuse(); }
std::string url_encoded(std::string_view) { refuse(); }
HttpClient::HttpClient(const HttpSettings&, std::function<bool()>) { refuse(); }
HttpClient::~HttpClient() = default;
HttpReply HttpClient::request(const std::string&, const std::optional<std::string>&) { refuse(); }

}  // namespace fulgur::detail

#endif
