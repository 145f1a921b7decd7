#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "sensors/gpu_sampler.h"

namespace fulgur::test {

/// The stand-in for NVIDIA's driver in tests/driver, "current" or "old". Its GPUs 0, 1 and 2 use 1000, 2000 and
/// 3000 MiB; 3 has fallen off the bus, 4 is a MIG instance, and NVML doesn't know 5.
inline detail::GpuLibraries test_driver(const std::string& age = "current") {
  const std::string folder = FULGUR_TEST_DRIVERS "/" + age + '/';
  const detail::GpuLibraries names;
  return {.cuda = folder + names.cuda, .nvml = folder + names.nvml};
}

/// Sets an environment variable until the end of the scope.
class [[nodiscard]] ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* earlier = std::getenv(name)) earlier_ = earlier;
    ::setenv(name, value, 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { earlier_ ? ::setenv(name_, earlier_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> earlier_;
};

inline ScopedVariable visible_gpus(const char* list) { return {"CUDA_VISIBLE_DEVICES", list}; }

}  // namespace fulgur::test
