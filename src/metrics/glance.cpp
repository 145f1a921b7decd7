#include "metrics/glance.h"

#include "device/capabilities.h"
#include "device/streams.h"

namespace fulgur::detail {

Scalars Glance::at(const Readings& readings) {
  if (!capabilities_of(device_).streams) return read_all(readings);
  if (arrival_ && !arrival_->query()) return arrived_;
  arrived_ = read_all(std::exchange(on_their_way_, readings));
  for (auto& [key, reading] : on_their_way_) reading = reading.sent_to_host();
  arrival_.emplace(device_.type()).record(current_stream(device_));
  return arrived_;
}

}  // namespace fulgur::detail
