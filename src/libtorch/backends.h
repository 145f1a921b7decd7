#pragma once

#include <chrono>
#include <optional>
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
  /// The one whose tensors NCCL will get.
  std::optional<c10::Device> device{};
};

bool has_nccl();

/// Both are collective.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const ConnectOptions& connection);
c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection);

}  // namespace fulgur::detail
