#pragma once

#include <array>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::test {

/// A GPU of the test driver. Its other readings follow from `seed`, so that no two GPUs have one in common.
struct TestGpu {
  std::string_view uuid;
  const char* pci_id;
  unsigned seed;
  unsigned used_mib;
  bool has_fan = true;
  std::optional<unsigned> memory_celsius{};
  bool is_lost = false;
  const TestGpu* parent = nullptr;  ///< Makes it a MIG instance.
};

inline constexpr TestGpu partitioned_gpu{"GPU-99999999-0000-4000-8000-000000000009", "0000:D8:00.0", 9, 9000};

/// In the order of their indices in `CUDA_VISIBLE_DEVICES`, which is not that of the bus. The first three are visible
/// if the variable is unset.
inline constexpr std::array<TestGpu, 6> test_gpus{{
    {.uuid = "GPU-a0f1e2d3-0405-4607-8809-0a0b0c0d0eff",
     .pci_id = "0000:AF:00.0",
     .seed = 0,
     .used_mib = 1000,
     .memory_celsius = 70},
    {.uuid = "GPU-b1000000-0000-4000-8000-000000000001",
     .pci_id = "0000:18:00.0",
     .seed = 1,
     .used_mib = 2000,
     .has_fan = false},
    {.uuid = "GPU-c2000000-0000-4000-8000-000000000002",
     .pci_id = "0000:3B:00.0",
     .seed = 2,
     .used_mib = 3000,
     .memory_celsius = 0},
    {.uuid = "GPU-d3000000-0000-4000-8000-000000000003",
     .pci_id = "0000:5E:00.0",
     .seed = 3,
     .used_mib = 4000,
     .is_lost = true},
    {.uuid = "MIG-e4000000-0000-4000-8000-000000000004",
     .pci_id = "0000:D8:00.0",
     .seed = 4,
     .used_mib = 5000,
     .parent = &partitioned_gpu},
    // NVML denies knowing this one.
    {.uuid = "GPU-f5000000-0000-4000-8000-000000000005", .pci_id = "0000:86:00.0", .seed = 5, .used_mib = 6000},
}};

/// An entry of the variable is an index or the start of a UUID. The first that is neither ends the list.
inline std::vector<int> visible_test_gpus() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream entries(variable ? variable : "0,1,2");
  std::vector<int> devices;
  for (std::string entry; std::getline(entries, entry, ',');) {
    int device = 0;
    const int count = static_cast<int>(test_gpus.size());
    while (device < count && entry != std::to_string(device) && !test_gpus[device].uuid.starts_with(entry)) ++device;
    if (device == count) break;
    devices.push_back(device);
  }
  return devices;
}

}  // namespace fulgur::test
