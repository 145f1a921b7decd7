// The part of CUDA's driver that numbers the GPUs. Unlike the real one, it reads CUDA_VISIBLE_DEVICES on every call.

#include <cstdio>
#include <string>
#include <vector>

#include "gpus.h"

namespace {

using fulgur::test::test_gpus;
using fulgur::test::visible_test_gpus;

constexpr int invalid_device = 101;
constexpr int no_device = 100;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int cuInit(unsigned) { return visible_test_gpus().empty() ? no_device : 0; }

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible_test_gpus().size());
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  const std::vector<int> devices = visible_test_gpus();
  if (static_cast<std::size_t>(ordinal) >= devices.size()) return invalid_device;
  *device = devices[ordinal];
  return 0;
}

int cuDeviceGetPCIBusId(char* id, int length, int device) {
  std::snprintf(id, length, "%s", test_gpus.at(device).pci_id);
  return 0;
}

#ifndef FULGUR_OLD_DRIVER
int cuDeviceGetUuid_v2(unsigned char* bytes, int device) {
  std::string digits(test_gpus.at(device).uuid.substr(4));
  std::erase(digits, '-');
  for (std::size_t i = 0; i < 16; ++i) {
    bytes[i] = static_cast<unsigned char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
  return 0;
}
#endif
}
// NOLINTEND(readability-identifier-naming)
