#include "callbacks/gpu_memory_monitor.h"

#include <algorithm>

#include "base/messages.h"
#include "callbacks/device_readings.h"

namespace fulgur::detail {

void GpuMemoryMonitor::on_train_batch_end(Context& context, const Event&) {
  if (context.should_log()) context.log_metrics(readings(context));
}

void GpuMemoryMonitor::on_train_epoch_end(Context& context, const Event&) { context.log_dict(readings(context)); }

void GpuMemoryMonitor::on_validation_epoch_end(Context& context, const Event&) {
  if (context.stage() == Stage::Validate) context.log_metrics(readings(context));
}

void GpuMemoryMonitor::on_test_epoch_end(Context& context, const Event&) { context.log_metrics(readings(context)); }

Scalars GpuMemoryMonitor::readings(const Context& context) {
  if (!context.is_global_zero()) return {};
  std::map<std::int64_t, double> used;
  for (const std::int64_t index : context.device_indices()) {
    const Scalars stats = device_readings(context.accelerator(), index, {});
    if (const auto found = stats.find("memory.used (MB)"); found != stats.end()) used[index] = found->second;
  }
  if (used.empty()) {
    if (!std::exchange(warned_, true)) warn("log_gpu_memory is set, but this run has no GPU whose memory can be read.");
    return {};
  }
  if (mode_ == GpuMemory::MinMax) {
    const auto [least, most] = std::ranges::minmax(std::views::values(used));
    return {{"min_gpu_mem", least}, {"max_gpu_mem", most}};
  }
  Scalars row;
  for (const auto& [index, megabytes] : used) row[text("gpu_id: {}/memory.used (MB)", index)] = megabytes;
  return row;
}

}  // namespace fulgur::detail
