#include "sensors/host_sampler.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <unistd.h>
#include <utility>

#include "base/text.h"
#include "sensors/kernel_files.h"

namespace fulgur::detail {
namespace {

/// To one decimal, like psutil's.
template <class Number>
double percent(Number part, Number whole) {
  return std::nearbyint(1000 * static_cast<double>(part) / static_cast<double>(whole)) / 10;
}

}  // namespace

HostSampler::HostSampler(std::filesystem::path root)
    : root_(std::move(root)), cgroup_(MemoryCgroup::find(root_)), start_(read_counters(now())), next_start_(start_) {}

Scalars HostSampler::sample(double time) {
  Scalars readings = cgroup_ ? cgroup_->sample() : Scalars();
  add_cpu(readings, time);
  add_memory(readings);
  return readings;
}

HostSampler::Counters HostSampler::read_counters(double time) const {
  Counters counters{time, std::nullopt, std::nullopt};
  if (timespec used{}; ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0) {
    counters.process_seconds = static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
  }
  const std::string lines = read_kernel_file(root_ / "proc/stat");
  const auto fields = split(line_after(lines, "cpu"), ' ');
  Ticks ticks{};
  for (std::size_t i = 0; i < ticks.size(); ++i) {
    const auto count = i < fields.size() ? parse_number<std::uint64_t>(fields[i]) : std::nullopt;
    if (!count) return counters;
    ticks[i] = *count;
  }
  counters.machine = ticks;
  return counters;
}

void HostSampler::add_cpu(Scalars& readings, double time) {
  const Counters end = read_counters(time);
  if (time - next_start_.time >= min_window) start_ = std::exchange(next_start_, end);
  if (start_.machine && end.machine) {
    constexpr std::size_t idle = 3;
    constexpr std::size_t iowait = 4;
    std::uint64_t busy = 0;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < end.machine->size(); ++i) {
      // iowait and steal can go backwards.
      const std::uint64_t passed = (*end.machine)[i] - std::min((*end.machine)[i], (*start_.machine)[i]);
      total += passed;
      if (i != idle && i != iowait) busy += passed;
    }
    if (total > 0) readings["cpu_percent"] = percent(busy, total);
  }
  if (start_.process_seconds && end.process_seconds && time > start_.time) {
    readings["process_cpu_percent"] = percent(*end.process_seconds - *start_.process_seconds, time - start_.time);
  }
}

void HostSampler::add_memory(Scalars& readings) const {
  const std::string lines = read_kernel_file(root_ / "proc/meminfo");
  const auto total = number_after(lines, "MemTotal:");
  auto available = number_after(lines, "MemAvailable:");
  // Some containers scale the total down to their limit, and leave the host's figure for what is available.
  if (available > total) available = number_after(lines, "MemFree:");
  if (total > 0U && available && available <= total) readings["cpu_vm_percent"] = percent(*total - *available, *total);

  const auto swap = number_after(lines, "SwapTotal:");
  const auto free_swap = number_after(lines, "SwapFree:");
  if (swap && free_swap && free_swap <= swap) {
    readings["cpu_swap_percent"] = *swap == 0 ? 0 : percent(*swap - *free_swap, *swap);
  }

  const std::string sizes = read_kernel_file(root_ / "proc/self/statm");
  const auto pages = split(sizes, ' ');
  if (const auto resident = pages.size() > 1 ? parse_number<std::uint64_t>(pages[1]) : std::nullopt) {
    readings["process_rss_bytes"] = static_cast<double>(*resident * ::sysconf(_SC_PAGESIZE));
  }
}

}  // namespace fulgur::detail
