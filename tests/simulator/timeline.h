#pragma once

// The order of the devices' work. Kernels run at once, on the host. Vector clocks keep track of the order that the
// program has asked for, which is all that it could count on with real devices.

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "simulator/controls.h"
#include "simulator/machine.h"

extern "C" fulgur::simulator::Controls fulgur_simulator_controls;

namespace fulgur::simulator {

/// Streams are numbered across the devices. The first of each device is its default stream.
inline constexpr int streams_per_device = 8;
inline constexpr int stream_count = most_gpus * streams_per_device;

/// For each stream, how many of its launches come before some point.
struct Clock {
  void join(const Clock& other);
  bool covers(const Clock& other) const;

  std::array<std::int64_t, stream_count> ticks{};
};

/// The latest launch on each stream that has read a block of memory, and that has written it.
struct Usage {
  Clock read;
  Clock written;
};

class Timeline {
 public:
  /// Starts a piece of work on `stream`.
  void launch(int stream);

  /// Notes what that work does to a block. It is a fault if nothing orders it after a conflicting use.
  void access(Usage& usage, bool writes, int stream, std::string_view op) const;

  /// All that `stream` has been given or waits for.
  const Clock& of(int stream) const { return streams_.at(stream); }
  void make_wait(int stream, const Clock& point) { streams_.at(stream).join(point); }

  /// What the host knows to be done.
  const Clock& host() const { return host_; }
  void host_waits(const Clock& point, const std::string& why);

  /// Whether `point` is past. Devices lag, so the first query of a new point says no.
  bool query(const Clock& point);

  /// The latest launch on `stream` doesn't end until `released` is set.
  void stall(int stream, const std::atomic<bool>& released);

  const std::map<std::string, std::int64_t>& waits() const { return waits_; }

 private:
  struct Stall {
    Clock point;
    const std::atomic<bool>* released;
  };

  bool is_stalled(const Clock& point) const;
  void host_learns(const Clock& point);

  std::array<Clock, stream_count> streams_;
  Clock host_;
  Clock queried_;
  std::vector<Stall> stalls_;
  std::map<std::string, std::int64_t> waits_;
};

/// Use the timeline, and the simulator's other state, only while you hold the lock.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock();
Timeline& timeline();

}  // namespace fulgur::simulator
