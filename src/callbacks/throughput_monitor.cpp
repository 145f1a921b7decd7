#include <fulgur/callbacks/throughput_monitor.h>

#include "base/clock.h"
#include "base/text.h"
#include "data/batch_ops.h"
#include "device/streams.h"

namespace fulgur {
namespace {

double device_time(const Context& context) {
  detail::wait_for(context.device());
  return detail::now();
}

}  // namespace

void ThroughputMonitor::on_train_start(Context& context, const Event&) { training_ = {.start = device_time(context)}; }

void ThroughputMonitor::on_train_batch_end(Context& context, const Event& event) {
  count(training_, event);
  const bool ends_group =
      event.step.is_last_batch || (event.step.batch_idx + 1) % context.accumulate_grad_batches() == 0;
  // Training's hooks see the batch of only one of a process's virtual ranks.
  if (ends_group && context.should_log()) report(context, "train", training_, context.virtual_world_size());
}

void ThroughputMonitor::on_train_end(Context& context, const Event&) {
  report(context, "train", training_, context.virtual_world_size());
}

void ThroughputMonitor::on_validation_start(Context& context, const Event&) {
  evaluation_ = {.start = device_time(context)};
}

void ThroughputMonitor::on_validation_end(Context& context, const Event&) {
  training_.start += device_time(context) - evaluation_.start;
  if (!context.sanity_checking()) report(context, "validate", evaluation_, context.world_size());
}

void ThroughputMonitor::on_test_end(Context& context, const Event&) {
  report(context, "test", evaluation_, context.world_size());
}

void ThroughputMonitor::count(Window& window, const Event& event) const {
  ++window.batches;
  window.samples +=
      static_cast<double>(options_.batch_size_fn ? options_.batch_size_fn(event.batch)
                                                 : detail::batch_size(event.batch).of_first_tensor.value_or(0));
}

void ThroughputMonitor::report(Context& context, std::string_view loop, Window& window, std::int64_t ranks) {
  const Window past = std::exchange(window, {.start = device_time(context)});
  if (past.batches == 0) return;
  const double per_second = static_cast<double>(ranks) / (window.start - past.start);
  Scalars row{{detail::text("{}/batches_per_sec", loop), past.batches * per_second}};
  if (past.samples > 0) row[detail::text("{}/samples_per_sec", loop)] = past.samples * per_second;
  context.log_metrics(row);
}

}  // namespace fulgur
