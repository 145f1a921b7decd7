#include "metrics/glance.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace fulgur::detail {

Scalars Glance::at(const Readings& readings) {
  if (!device_.is_cuda()) return read_all(readings);
  if (arrival_ && !arrival_->query()) return arrived_;
  arrived_ = read_all(std::exchange(on_their_way_, readings));
  for (auto& [key, reading] : on_their_way_) reading = reading.sent_to_host();
  arrival_.emplace(device_.type()).record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  return arrived_;
}

}  // namespace fulgur::detail
