#pragma once

#include <chrono>
#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace fulgur::detail {

/// What the members of a group need to connect.
struct ConnectOptions {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int size;
  std::chrono::milliseconds timeout;
  bool on_loopback;
  /// Where Gloo listens, unless GLOO_SOCKET_IFNAME says otherwise.
  std::string address{};
};

bool has_nccl();

/// Both are collective.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const ConnectOptions& connection);
c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection);

}  // namespace fulgur::detail
