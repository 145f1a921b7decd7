#include <csignal>
#include <future>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "launch/environment.h"
#include "libtorch/backends.h"

namespace fulgur::detail {
namespace {

c10::intrusive_ptr<c10d::Backend> start_gloo(const ConnectOptions& connection) {
  using Gloo = c10d::ProcessGroupGloo;
  const bool is_chosen = !connection.on_loopback && variable("GLOO_SOCKET_IFNAME");
  const auto options =
      is_chosen ? Gloo::Options::create_default(connection.timeout) : Gloo::Options::create(connection.timeout);
  if (!is_chosen)
    options->devices = {Gloo::createDeviceForHostname(connection.on_loopback ? "127.0.0.1" : connection.address)};
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", connection.store), connection.rank,
                                   connection.size, options);
}

}  // namespace

// Gloo's write to a rank that has died raises SIGPIPE, which would end this one without a word. Its threads inherit
// the signal mask of the one that starts them.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const ConnectOptions& connection) {
  const auto without_sigpipe = [&] {
    sigset_t sigpipe;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &sigpipe, nullptr);
    return start_gloo(connection);
  };
  return std::async(std::launch::async, without_sigpipe).get();
}

}  // namespace fulgur::detail
