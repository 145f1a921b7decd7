#pragma once

#include <cstdlib>
#include <memory>
#include <string>

#include <ATen/DeviceAccelerator.h>

#include <fulgur/device/accelerator.h>

namespace fulgur::test {

/// A third party's accelerator, for the devices of `on_simulated_gpu --as tpu`.
struct Tpu : Accelerator {
  std::string name() const override { return "tpu"; }
  std::int64_t device_count() const override { return at::accelerator::deviceCount(); }
  at::Device device(std::int64_t index) const override {
    return {at::kPrivateUse1, static_cast<at::DeviceIndex>(index)};
  }

  Scalars get_device_stats(std::int64_t index, const StatsRequest&) override {
    const std::size_t free = at::accelerator::getMemoryInfo(static_cast<at::DeviceIndex>(index)).first;
    return {{"avg. free memory (MB)", static_cast<double>(free >> 20U)}};
  }
};

/// What a test trains on unless it needs something else: the CPU, or what FULGUR_TEST_ACCELERATOR names.
inline AcceleratorChoice test_accelerator() {
  const char* variable = std::getenv("FULGUR_TEST_ACCELERATOR");
  const std::string name = variable ? variable : "cpu";
  return name == "tpu" ? AcceleratorChoice(std::make_shared<Tpu>()) : name;
}

}  // namespace fulgur::test
