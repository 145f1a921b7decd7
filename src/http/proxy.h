#pragma once

#include <string>
#include <string_view>

namespace fulgur::detail {

/// What the environment says about proxies, read by the rules of Python's clients and written for libcurl.
struct ProxyChoice {
  /// Empty for none. It may have a password in it.
  std::string address{};
  /// The hosts that are reached directly, separated by commas.
  std::string exceptions{};
};

/// For a request to `port` of any host, with the `scheme` http or https.
ProxyChoice proxy_for(const std::string& scheme, std::string_view port);

}  // namespace fulgur::detail
