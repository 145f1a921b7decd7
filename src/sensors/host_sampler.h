#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

#include <fulgur/base/value.h>

#include "base/clock.h"
#include "sensors/cgroup.h"

namespace fulgur::detail {

/// CPU and memory use of the machine, of this process and of its container. What can't be read is left out.
class HostSampler {
 public:
  /// The kernel counts CPU time in hundredths of a second, so over a shorter time than this it is mostly noise.
  static constexpr double min_window = 0.1;

  /// `root` is the folder that has `proc` and `sys`.
  explicit HostSampler(std::filesystem::path root = "/");

  /// CPU use is the mean since the last sample. If that was within `min_window`, it reaches back to an earlier one, at
  /// most to construction. `cpu_percent` is absent until the kernel has counted any time.
  Scalars sample(double time = now());

 private:
  /// user, nice, system, idle, iowait, irq, softirq, steal. The guests' time that follows is also in the first two.
  using Ticks = std::array<std::uint64_t, 8>;

  struct Counters {
    double time;
    std::optional<Ticks> machine;
    std::optional<double> process_seconds;
  };

  Counters read_counters(double time) const;
  void add_cpu(Scalars& readings, double time);
  void add_memory(Scalars& readings) const;

  std::filesystem::path root_;
  std::optional<MemoryCgroup> cgroup_;
  Counters start_;       ///< Of the present window.
  Counters next_start_;  ///< Takes over once it is `min_window` old.
};

}  // namespace fulgur::detail
