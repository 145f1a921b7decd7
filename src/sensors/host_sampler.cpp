#include "sensors/host_sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fulgur::detail {
namespace {

/// To one decimal, like psutil's.
template <class Number>
double percent(Number part, Number whole) {
  return std::nearbyint(1000 * static_cast<double>(part) / static_cast<double>(whole)) / 10;
}

/// A counter that has gone backwards counts as still.
std::uint64_t ticks_between(const std::vector<std::uint64_t>& start, const std::vector<std::uint64_t>& end) {
  std::uint64_t passed = 0;
  for (std::size_t i = 0; i < std::min(start.size(), end.size()); ++i) passed += end[i] - std::min(end[i], start[i]);
  return passed;
}

}  // namespace

Scalars HostSampler::sample(double time) {
  const Moment end{time, std::clock(), read_()};
  if (time - next_start_.time >= min_window) start_ = std::exchange(next_start_, end);
  const port::HostReadings& host = end.host;
  Scalars readings;

  const std::uint64_t busy = ticks_between(start_.host.busy_ticks, host.busy_ticks);
  const std::uint64_t idle = ticks_between(start_.host.idle_ticks, host.idle_ticks);
  if (busy + idle > 0) readings["cpu_percent"] = percent(busy, busy + idle);
  const double process_seconds = static_cast<double>(end.process_time - start_.process_time) / CLOCKS_PER_SEC;
  if (time > start_.time) readings["process_cpu_percent"] = percent(process_seconds, time - start_.time);

  if (host.memory && host.memory->total > 0)
    readings["cpu_vm_percent"] = percent(host.memory->used, host.memory->total);
  if (host.swap) readings["cpu_swap_percent"] = host.swap->total == 0 ? 0 : percent(host.swap->used, host.swap->total);
  if (host.resident) readings["process_rss_bytes"] = static_cast<double>(*host.resident);
  if (host.container_limit) readings["container_memory_limit_bytes"] = static_cast<double>(*host.container_limit);
  if (host.container_used) readings["container_memory_used_bytes"] = static_cast<double>(*host.container_used);
  return readings;
}

}  // namespace fulgur::detail
