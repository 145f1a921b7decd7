#pragma once

// The little TCP that ranks need besides LibTorch's. An address is numeric, of IPv4 or IPv6.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "port/port.h"

namespace fulgur::detail {

/// None if the name is unknown.
std::vector<std::string> addresses_of(const std::string& host);

/// Those of this machine's interfaces that are up, other than loopback and link-local ones.
std::vector<std::string> outside_addresses();

bool is_loopback(std::string_view address);

class Socket : public port::Descriptor {
 public:
  Socket() = default;
  explicit Socket(Descriptor descriptor) : Descriptor(std::move(descriptor)) {}

  /// Port 0 is any that is free. Throws if it can't be had.
  static Socket listening(const std::string& address, std::uint16_t port);

  std::string own_address() const;
  std::uint16_t own_port() const;
};

/// A connection that carries nothing, and tells whether the other machine is still within reach.
///
/// The two kernels exchange a keep-alive packet each second. So the other process may be busy, stopped or in a
/// debugger. It only has to listen, and need not accept.
class Lifeline {
 public:
  /// Starts to connect, and returns at once.
  Lifeline(std::string address, std::uint16_t port);

  /// Waits up to so long for the connection. Returns why there is none, if there is none.
  std::optional<std::string> await(double seconds);

  const std::string& address() const { return address_; }
  const Socket& socket() const { return socket_; }

  /// Whether the other machine has said that its process is gone.
  bool is_closed() const { return port::has_hung_up(socket_.get()); }
  /// The seconds since the other machine was last heard. Up to 2 are normal. 0 where the system doesn't tell.
  double silence() const { return port::seconds_of_silence(socket_.get()).value_or(0); }

 private:
  std::string address_;
  Socket socket_;
  int error_ = 0;
};

}  // namespace fulgur::detail
