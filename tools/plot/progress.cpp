#include "plot/progress.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/text.h"

namespace fulgur::tool {
namespace {

using detail::text;

struct Statistic {
  std::string_view key;
  std::string_view label;
  std::string_view unit;
  double factor = 1;
};

constexpr double per_mib = 1.0 / (1U << 20U);
constexpr auto main_statistics = std::to_array<Statistic>({
    {"utilization.gpu (%)", "GPU", "%"},
    {"memory.used (MB)", "GPU memory", " MiB"},
    {"max_gpu_mem", "fullest GPU", " MiB"},
    {"allocated_bytes.all.current", "tensors", " MiB", per_mib},
    {"mps.current_allocated_bytes", "tensors", " MiB", per_mib},
    {"temperature.gpu (°C)", "temperature", " °C"},
    {"power.draw (W)", "power", " W"},
    {"cpu_percent", "CPU", "%"},
    {"cpu_vm_percent", "RAM", "%"},
    {"process_rss_bytes", "process", " MiB", per_mib},
    {"step_time", "step", " ms", 1000},
    {"data_wait_time", "data wait", " ms", 1000},
});
constexpr std::string_view gpu_id = "gpu_id: ";

double seconds_between(std::chrono::system_clock::time_point start, std::chrono::system_clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

std::string figure(double number) { return number >= 100 ? text("{:.0f}", number) : text("{:.3g}", number); }

std::string span_of(double seconds) {
  if (seconds < 120) return text("{:.0f} s", std::max(seconds, 0.0));
  if (seconds < 7200) return text("{:.0f} min", seconds / 60);
  return seconds < 172'800 ? text("{:.1f} h", seconds / 3600) : text("{:.0f} days", seconds / 86'400);
}

/// Rows without an epoch may be those of a validation, which counts its own steps.
std::optional<double> current_step(const LoggedRun& run) {
  if (run.curves.contains("epoch")) return run.curves.at("epoch").back().step;
  std::optional<double> step;
  for (const auto& [key, points] : run.curves) step = std::max(step, std::optional(points.back().step));
  return step;
}

std::optional<double> limit(const LoggedRun& run, std::string_view name) {
  const Value* value = run.trainer.find(name);
  const auto* number = value ? value->get_if<std::int64_t>() : nullptr;
  return number && *number > 0 ? std::optional(static_cast<double>(*number)) : std::nullopt;
}

/// The steps that `max_epochs` will take, going by the epochs that are over.
std::optional<double> steps_of_all_epochs(const LoggedRun& run) {
  const auto max_epochs = limit(run, "max_epochs");
  if (!max_epochs || !run.curves.contains("epoch")) return std::nullopt;
  const std::vector<Point>& epochs = run.curves.at("epoch");
  const auto is_over = [&](const Point& point) { return point.value >= 0 && point.value < epochs.back().value; };
  const auto end = std::ranges::find_if(epochs.rbegin(), epochs.rend(), is_over);
  if (end == epochs.rend()) return std::nullopt;
  return (end->step + 1) / (end->value + 1) * *max_epochs;
}

std::optional<double> total_steps(const LoggedRun& run) {
  const auto by_steps = limit(run, "max_steps");
  const auto by_epochs = steps_of_all_epochs(run);
  return by_steps && by_epochs ? std::min(by_steps, by_epochs) : std::max(by_steps, by_epochs);
}

}  // namespace

void Pace::observe(const LoggedRun& run) {
  const auto step = current_step(run);
  if (!step || (!samples_.empty() && *step == samples_.back().step)) return;
  // The time before a resume says nothing of the speed after it.
  if (!samples_.empty() && *step < samples_.back().step) samples_.clear();
  samples_.push_back({run.written, *step});
  while (samples_.size() > 2 && seconds_between(samples_.front().time, run.written) > 60) samples_.pop_front();
}

double Pace::steps_per_second() const {
  if (samples_.size() < 2) return 0;
  const double seconds = seconds_between(samples_.front().time, samples_.back().time);
  const double usual_gap = seconds / static_cast<double>(samples_.size() - 1);
  const double silence = seconds_between(samples_.back().time, std::chrono::system_clock::now());
  if (seconds <= 0 || silence > std::max(10.0, 3 * usual_gap)) return 0;
  return (samples_.back().step - samples_.front().step) / seconds;
}

std::vector<std::string> progress_of(const LoggedRun& run, const Pace& pace) {
  const auto step = current_step(run);
  if (!step) return {"no rows yet"};
  const auto total = total_steps(run);
  const double done = *step + 1;
  std::vector<std::string> parts;
  if (total > 0) parts.push_back(text("{:.0f}%", std::floor(std::clamp(100 * done / *total, 0.0, 100.0))));
  if (run.curves.contains("epoch")) {
    const double epoch = run.curves.at("epoch").back().value + 1;
    const auto last = limit(run, "max_epochs");
    parts.push_back(last ? text("epoch {}/{}", std::min(epoch, *last), *last) : text("epoch {}", epoch));
  }
  parts.push_back(text("step {:.0f}", *step));
  if (const double speed = pace.steps_per_second(); speed > 0) {
    parts.push_back(figure(speed) + " steps/s");
    if (total > done) parts.push_back(text("about {} left", span_of(std::ceil((*total - done) / speed))));
  }
  parts.push_back(text("last row {} ago", span_of(seconds_between(run.written, std::chrono::system_clock::now()))));
  return parts;
}

bool is_device_key(const std::string& key) {
  return key.find("DeviceStatsMonitor.") != std::string::npos || key.starts_with(gpu_id) || key == "min_gpu_mem" ||
         key == "max_gpu_mem";
}

std::vector<std::string> device_readings(const LoggedRun& run) {
  std::vector<std::string> readings;
  for (const auto& [name, label, unit, factor] : main_statistics) {
    std::optional<double> latest;
    // The keys are sorted, and so the first is that of the end of a training batch, if there is one.
    for (const auto& [key, points] : run.curves) {
      if (!is_device_key(key) || std::string_view(key).substr(key.find('/') + 1) != name) continue;
      if (key.starts_with(gpu_id)) {
        const std::string device = key.substr(gpu_id.size(), key.find('/') - gpu_id.size());
        readings.push_back(text("GPU {} memory {}{}", device, figure(points.back().value), unit));
      } else if (!latest && key.find(".on_test_") == std::string::npos) {
        latest = points.back().value;
      }
    }
    if (latest) readings.push_back(text("{} {}{}", label, figure(*latest * factor), unit));
  }
  return readings;
}

}  // namespace fulgur::tool
