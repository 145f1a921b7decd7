#include "sensors/cuda_driver.h"

#include <array>

#include "base/text.h"

namespace fulgur::detail {

CudaDriver::CudaDriver(const std::string& library) : library_(library), error_(library_.error()) {
  if (!error_.empty()) return;
  if (const int code = library_.call("cuInit", 0U); code != 0) error_ = text("cuInit returned {}", code);
}

std::int64_t CudaDriver::device_count() const {
  int count = 0;
  return library_.succeeds("cuDeviceGetCount", &count) ? count : 0;
}

std::optional<GpuIdentity> CudaDriver::identify(std::int64_t index) const {
  int device = 0;
  if (index < 0 || index >= device_count() || !library_.succeeds("cuDeviceGet", &device, static_cast<int>(index))) {
    return std::nullopt;
  }
  GpuIdentity identity;
  // The second version tells the MIG instances of one GPU apart. Drivers that lack it are matched by PCI id.
  if (std::array<unsigned char, 16> bytes{}; library_.succeeds("cuDeviceGetUuid_v2", bytes.data(), device)) {
    for (const unsigned char byte : bytes) identity.uuid += text("{:02x}", byte);
    for (const std::size_t position : {8, 13, 18, 23}) identity.uuid.insert(position, "-");
  }
  std::array<char, 32> pci_id{};
  if (library_.succeeds("cuDeviceGetPCIBusId", pci_id.data(), static_cast<int>(pci_id.size() - 1), device)) {
    identity.pci_id = pci_id.data();
  }
  return identity;
}

}  // namespace fulgur::detail
