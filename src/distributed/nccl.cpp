#include <dlfcn.h>

#ifdef FULGUR_WITH_NCCL
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "distributed/backends.h"

namespace fulgur::detail {

#ifdef FULGUR_WITH_NCCL

bool has_nccl() { return true; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection) {
  if (connection.on_loopback) ::setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  // At its own timeout PyTorch aborts the process. Gloo's comes first, and names the rank that is missing.
  options->timeout = connection.timeout + std::chrono::seconds(10);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::PrefixStore>("nccl", connection.store),
                                                     connection.rank, connection.size, options);
}

#else

namespace {

/// Null unless the simulated GPU of the tests is preloaded.
auto simulated_nccl() {
  return reinterpret_cast<c10d::Backend* (*)(const ConnectOptions&)>(
      ::dlsym(RTLD_DEFAULT, "fulgur_connect_simulated_nccl"));
}

}  // namespace

bool has_nccl() { return simulated_nccl() != nullptr; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const ConnectOptions& connection) {
  return c10::intrusive_ptr<c10d::Backend>::reclaim(simulated_nccl()(connection));
}

#endif

}  // namespace fulgur::detail
