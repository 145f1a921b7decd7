#pragma once

#include <stdexcept>

#include <fulgur/device/accelerator.h>

#include "support/gpus.h"

namespace fulgur::test {

/// Computes on the CPU, and has the statistics of the test driver's GPUs.
struct Pretend : Accelerator {
  std::string name() const override { return "pretend"; }
  std::int64_t device_count() const override { return 2; }
  at::Device device(std::int64_t) const override { return at::kCPU; }
  Scalars get_device_stats(std::int64_t index, const StatsRequest&) override {
    ++samples;
    if (broken) throw std::runtime_error("the sensor fell off");
    return sampler.sample(index);
  }

  detail::GpuSampler sampler{test_driver()};
  bool broken = false;
  int samples = 0;
};

}  // namespace fulgur::test
