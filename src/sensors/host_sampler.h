#pragma once

#include <ctime>

#include <fulgur/base/value.h>

#include "base/clock.h"
#include "port/port.h"

namespace fulgur::detail {

/// CPU and memory use of the machine, of this process and of its container. What can't be read is left out.
class HostSampler {
 public:
  /// The kernel counts CPU time in hundredths of a second, so over a shorter time than this it is mostly noise.
  static constexpr double min_window = 0.1;

  /// For `root`, see `port::host_reader`.
  explicit HostSampler(const std::filesystem::path& root = "/") : read_(port::host_reader(root)) {}

  /// CPU use is the mean since the last sample. If that was within `min_window`, it reaches back to an earlier one, at
  /// most to construction. `cpu_percent` is absent until the kernel has counted any time.
  Scalars sample(double time = now());

 private:
  struct Moment {
    double time;
    std::clock_t process_time;
    port::HostReadings host;
  };

  std::function<port::HostReadings()> read_;
  Moment start_{now(), std::clock(), read_()};  ///< Of the present window.
  Moment next_start_ = start_;                  ///< Takes over once it is `min_window` old.
};

}  // namespace fulgur::detail
