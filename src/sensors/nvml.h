#pragma once

#include <optional>
#include <string>

#include <fulgur/base/value.h>

#include "base/scope.h"
#include "sensors/driver_library.h"
#include "sensors/nvml_types.h"

namespace fulgur::detail {

/// What a GPU is called whatever its index. A part that the driver doesn't tell is empty.
struct GpuIdentity {
  std::string uuid;    ///< 32 hexadecimal digits with dashes, without `GPU-` or `MIG-`.
  std::string pci_id;  ///< Such as `0000:3B:00.0`.
};

/// NVIDIA's management library, started for as long as this lives. NVML counts its users, so others may use it too.
class Nvml : NonCopyable {
 public:
  struct Gpu {
    nvml::Device device;  ///< Has the memory: a GPU, or a MIG instance of one.
    nvml::Device board;   ///< Has the fan, the thermometers and the power meter.
  };

  explicit Nvml(const std::string& library) : library_(library), error_(library_.start("nvmlInit_v2")) {}
  ~Nvml();

  /// Why NVML can't be used. Empty if it can.
  const std::string& error() const { return error_; }

  std::optional<Gpu> find(const GpuIdentity& identity) const;

  /// The readings of those sensors that answer.
  Scalars read(const Gpu& gpu) const;

 private:
  DriverLibrary library_;
  std::string error_;
};

}  // namespace fulgur::detail
