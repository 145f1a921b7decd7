#include <fulgur/callbacks/device_stats_monitor.h>

#include "base/clock.h"
#include "base/messages.h"
#include "callbacks/device_readings.h"
#include "core/features.h"
#include "device/accelerators.h"
#include "device/streams.h"

namespace fulgur {
namespace {

bool logs_now(const Context& context) {
  return context.should_log() && !context.loggers().empty() && context.virtual_rank() == 0;
}

}  // namespace

void DeviceStatsMonitor::setup(Context& context, const Event&) {
  detail::require(!context.loggers().empty() || !context.is_global_zero() ||
                      is_left_out(detail::Feature::Loggers, context.options()),
                  "DeviceStatsMonitor: there is no logger to write to. Add one, or remove the monitor.");
  started_ = ended_ = std::nullopt;
  cpu_ =
      options_.cpu_stats.value_or(context.accelerator().name() == "cpu") ? detail::builtin_accelerator("cpu") : nullptr;
}

// A GPU is waited for only around the steps that log, so that their time is the GPU's and not that of queueing the
// work.
void DeviceStatsMonitor::start(Context& context, const Event& event, std::string_view loop) {
  if (!logs_now(context)) return;
  Scalars times{{"data_wait_time", event.data_wait_time}};
  if (ended_) times["between_steps_time"] = detail::now() - *ended_;
  write(context, detail::text("on_{}_batch_start", loop), std::move(times));
  detail::wait_for(context.device());
  started_ = detail::now();
}

void DeviceStatsMonitor::end(Context& context, std::string_view loop) {
  if (const std::optional<double> started = std::exchange(started_, std::nullopt)) {
    detail::wait_for(context.device());
    write(context, detail::text("on_{}_batch_end", loop), {{"step_time", detail::now() - *started}});
  }
  ended_ = detail::now();
}

void DeviceStatsMonitor::write(Context& context, const std::string& hook, Scalars stats) {
  if (context.accelerator().name() != "cpu") {
    stats.merge(detail::device_readings(context.accelerator(), context.device_indices().front(),
                                        {.all_stats = options_.all_stats}));
  }
  if (cpu_) stats.merge(detail::device_readings(*cpu_, 0, {}));
  Scalars row;
  for (const auto& [metric, value] : stats) row[detail::text("DeviceStatsMonitor.{}/{}", hook, metric)] = value;
  for (const auto& logger : context.loggers()) logger->log_metrics(row, context.logger_step());
}

}  // namespace fulgur
