#ifdef FULGUR_WITH_NCCL
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Nccl = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#define FULGUR_HAS_NCCL2
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#endif
#endif

#include "libtorch/backends.h"
#include "port/shared_library.h"

namespace fulgur::detail {

#ifdef FULGUR_WITH_NCCL

bool has_nccl() { return true; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection) {
  if (connection.on_loopback) ::setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  const auto options = Nccl::Options::create();
  // At its own timeout PyTorch aborts the process. Gloo's comes first, and names the rank that is missing.
  options->timeout = connection.timeout + std::chrono::seconds(10);
  auto backend = c10::make_intrusive<Nccl>(c10::make_intrusive<c10d::PrefixStore>("nccl", connection.store),
                                           connection.rank, connection.size, options);
#ifdef FULGUR_HAS_NCCL2
  // This one connects as it is bound to a device, and the older one at its first collective.
  const c10::OptionalDeviceGuard on_it(connection.device);
  backend->setBoundDeviceId(connection.device);
#endif
  return backend;
}

#else

namespace {

/// Null unless the simulated GPU of the tests is preloaded.
auto simulated_nccl() {
  return reinterpret_cast<c10d::Backend* (*)(const ConnectOptions&)>(
      port::loaded_symbol("fulgur_connect_simulated_nccl"));
}

}  // namespace

bool has_nccl() { return simulated_nccl() != nullptr; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection) {
  return c10::intrusive_ptr<c10d::Backend>::reclaim(simulated_nccl()(connection));
}

#endif

}  // namespace fulgur::detail
