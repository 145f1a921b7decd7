#include "distributed/backends.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef FULGUR_WITH_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace fulgur::detail {

c10::intrusive_ptr<c10d::Backend> connect_gloo(const Meeting& meeting) {
  using Gloo = c10d::ProcessGroupGloo;
  // The default device follows GLOO_SOCKET_IFNAME, or else the host's name.
  const auto options =
      meeting.on_loopback ? Gloo::Options::create(meeting.timeout) : Gloo::Options::create_default(meeting.timeout);
  if (meeting.on_loopback) options->devices = {Gloo::createDeviceForHostname("127.0.0.1")};
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", meeting.store), meeting.rank,
                                   meeting.size, options);
}

c10::intrusive_ptr<c10d::Backend> connect_nccl([[maybe_unused]] const Meeting& meeting) {
#ifdef FULGUR_WITH_NCCL
  if (meeting.on_loopback) ::setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = meeting.timeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::PrefixStore>("nccl", meeting.store),
                                                     meeting.rank, meeting.size, options);
#else
  return {};
#endif
}

}  // namespace fulgur::detail
