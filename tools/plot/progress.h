#pragma once

// How far a running job is, and how its devices are doing.

#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "plot/runs.h"

namespace fulgur::tool {

/// Learns a run's speed from the times at which its rows are written.
class Pace {
 public:
  /// Call it with the same run after each update.
  void observe(const LoggedRun& run);

  /// Zero if it is unknown, or the run has fallen silent.
  double steps_per_second() const;

 private:
  struct Sample {
    std::chrono::system_clock::time_point time;
    double step;
  };

  std::deque<Sample> samples_;
};

/// `40%`, `epoch 13/30`, `step 479`, `212 steps/s`, `about 3 s left` and `last row 1 s ago`, or those that are known.
std::vector<std::string> progress_of(const LoggedRun& run, const Pace& pace);

/// Whether `DeviceStatsMonitor` or `log_gpu_memory` logs `key`.
bool is_device_key(const std::string& key);

/// The latest of the main ones, such as `GPU 97%`.
std::vector<std::string> device_readings(const LoggedRun& run);

}  // namespace fulgur::tool
