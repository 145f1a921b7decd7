#include "launch/sockets.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fcntl.h>
#include <ifaddrs.h>
#include <memory>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <system_error>

#include "base/clock.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

/// Null if there is no such host.
AddressList look_up(const std::string& host, std::uint16_t port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
  return {error == 0 ? found : nullptr, ::freeaddrinfo};
}

/// The address and the port.
std::pair<std::string, std::string> in_digits(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

std::pair<std::string, std::string> own_end(const Socket& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  ::getsockname(socket.get(), generic, &size);
  return in_digits(generic, size);
}

bool becomes_writable(const Socket& socket, double seconds) {
  pollfd entry{.fd = socket.get(), .events = POLLOUT, .revents = 0};
  const double deadline = now() + seconds;
  while (::poll(&entry, 1, static_cast<int>(std::max(deadline - now(), 0.0) * 1000)) < 0 && errno == EINTR) {
  }
  return entry.revents != 0;
}

}  // namespace

std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> addresses;
  const AddressList found = look_up(host, 0);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next)
    addresses.push_back(in_digits(entry->ai_addr, entry->ai_addrlen).first);
  return addresses;
}

std::vector<std::string> outside_addresses() {
  std::vector<std::string> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return found;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    const int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    std::string address =
        in_digits(one->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6)).first;
    if (!address.starts_with("fe80:")) found.push_back(std::move(address));
  }
  return found;
}

bool is_loopback(std::string_view address) { return address.starts_with("127.") || address == "::1"; }

Socket Socket::listening(const std::string& address, std::uint16_t port) {
  const AddressList found = look_up(address, port);
  require(found != nullptr, "Trainer: {:?} is no address. Check MASTER_ADDR.", address);
  Socket socket(port::open_socket(found->ai_family));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    fail("Trainer: can't listen on port {}: {}. Set MASTER_PORT to a free one.", port,
         std::generic_category().message(errno));
  }
  return socket;
}

std::string Socket::own_address() const { return own_end(*this).first; }

std::uint16_t Socket::own_port() const { return parse_number<std::uint16_t>(own_end(*this).second).value_or(0); }

Lifeline::Lifeline(std::string address, std::uint16_t port) : address_(std::move(address)) {
  const AddressList found = look_up(address_, port);
  require(found != nullptr, "Trainer: {:?} is no address.", address_);
  socket_ = Socket(port::open_socket(found->ai_family));
  if (!socket_ || ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK) != 0) {
    error_ = errno;
    return;
  }
  port::keep_probing(socket_.get());
  if (::connect(socket_.get(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS) error_ = errno;
}

std::optional<std::string> Lifeline::await(double seconds) {
  if (error_ == 0 && !becomes_writable(socket_, seconds)) return "No answer";
  socklen_t size = sizeof error_;
  if (error_ == 0) ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error_, &size);
  return error_ == 0 ? std::nullopt : std::optional(std::generic_category().message(error_));
}

}  // namespace fulgur::detail
