#include "metrics/async_reader.h"

#include "device/capabilities.h"
#include "device/streams.h"

namespace fulgur::detail {

Scalars AsyncReader::read(const DeviceScalars& values) {
  if (!capabilities_of(device_).streams) return read_all(values);
  if (arrival_ && !arrival_->query()) return arrived_;
  arrived_ = read_all(std::exchange(in_transit_, values));
  for (auto& [key, value] : in_transit_) value = value.sent_to_host();
  arrival_.emplace(device_.type()).record(current_stream(device_));
  return arrived_;
}

}  // namespace fulgur::detail
