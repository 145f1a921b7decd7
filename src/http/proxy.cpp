#include "http/proxy.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <vector>

#include "base/text.h"

namespace fulgur::detail {
namespace {

/// The name in lower case goes first, even if its value is empty.
std::string proxy_variable(std::string name) {
  if (const char* value = std::getenv(name.c_str())) return value;
  // A web server sets HTTP_PROXY for its scripts from a header of the request.
  if (name == "http_proxy" && std::getenv("REQUEST_METHOD") != nullptr) return "";
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  const char* value = std::getenv(name.c_str());
  return value ? value : "";
}

}  // namespace

ProxyChoice proxy_for(const std::string& scheme, std::string_view port) {
  const std::string own = proxy_variable(scheme + "_proxy");
  const std::string listed = proxy_variable("no_proxy");
  // libcurl matches hosts only, so an entry with a port matches nothing unless that is taken off.
  const std::string suffix = text(":{}", port);
  std::vector<std::string> hosts;
  for (std::string_view entry : split(listed, ',')) {
    entry = trim(entry);
    if (entry.ends_with(suffix) && std::ranges::count(entry, ':') == 1) entry.remove_suffix(suffix.size());
    hosts.emplace_back(entry);
  }
  return {.address = own.empty() ? proxy_variable("all_proxy") : own, .exceptions = join(hosts, ",")};
}

}  // namespace fulgur::detail
