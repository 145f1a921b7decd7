#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sensors/driver_library.h"

namespace fulgur::detail {

/// What a GPU is called whatever its index. A part that the driver doesn't tell is empty.
struct GpuIdentity {
  std::string uuid;    ///< 32 hexadecimal digits with dashes, without `GPU-` or `MIG-`.
  std::string pci_id;  ///< Such as `0000:3B:00.0`.
};

/// Says which GPU is behind a CUDA index. Only the driver knows: it applies `CUDA_VISIBLE_DEVICES` and
/// `CUDA_DEVICE_ORDER`, and by default orders GPUs unlike NVML. Asking creates no context, and so takes no GPU memory.
class CudaDriver {
 public:
  explicit CudaDriver(const std::string& library);

  /// Why the driver can't be used. Empty if it can.
  const std::string& error() const { return error_; }

  std::int64_t device_count() const;
  std::optional<GpuIdentity> identify(std::int64_t index) const;

 private:
  DriverLibrary library_;
  std::string error_;
};

}  // namespace fulgur::detail
