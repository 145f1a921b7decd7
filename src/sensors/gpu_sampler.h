#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <fulgur/base/value.h>

#include "sensors/driver_library.h"
#include "sensors/nvml.h"

namespace fulgur::detail {

/// Names or paths.
struct GpuLibraries {
  std::string cuda = "libcuda.so.1";
  std::string nvml = "libnvidia-ml.so.1";
};

/// NVML's readings for the GPUs that CUDA shows this process, by CUDA's index. It works without either library.
class GpuSampler {
 public:
  explicit GpuSampler(const GpuLibraries& libraries = {});

  std::int64_t device_count() const;

  /// Leaves out what can't be read. If the GPU can't be found at all, the first call warns and says why.
  Scalars sample(std::int64_t index);

 private:
  std::optional<GpuIdentity> identify(std::int64_t index) const;
  std::optional<Nvml::Gpu> find(std::int64_t index) const;

  DriverLibrary cuda_;
  std::string cuda_error_;
  Nvml nvml_;
  std::map<std::int64_t, std::optional<Nvml::Gpu>> gpus_;
};

}  // namespace fulgur::detail
