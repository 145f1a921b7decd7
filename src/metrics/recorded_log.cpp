#include "metrics/recorded_log.h"

#include <array>
#include <tuple>

#include "base/text.h"
#include "capture/recorder.h"
#include "metrics/metric_states.h"

namespace fulgur::detail {

struct LogValueAccess {
  static auto parts(const LogValue& value) {
    return std::tie(value.metric_, value.number_, value.tensor_, value.weight_);
  }
};

void record_log(std::string_view name, const LogValue& value, const LogOptions& options,
                std::function<void(const LogValue&)> log) {
  Recorder& recorder = *Recorder::active();
  // The other options are those that `log` itself demands to be the same each time.
  const std::string varying = options.batch_size ? text(" at the batch_size {}", *options.batch_size) : "";
  const std::string description = text("the log of {:?}{}", name, varying);
  const auto [metric, number, tensor, weight] = LogValueAccess::parts(value);
  if (metric) {
    const std::shared_ptr<MetricUpdates>& updates = MetricUpdates::of(*metric);
    recorder.run_effect(text("{} from {}", description, updates->recorded_name(recorder)), {},
                        [updates, log = std::move(log)](auto) { log(*updates->metric); });
  } else if (number) {
    recorder.run_effect(text("{} as the number {}", description, *number), {},
                        [number = *number, log = std::move(log)](auto) { log(number); });
  } else if (weight.defined()) {
    recorder.run_effect(description, std::array{tensor, weight},
                        [log = std::move(log)](std::span<const at::Tensor> pair) { log({pair[0], pair[1]}); });
  } else {
    recorder.run_effect(description, {&tensor, 1},
                        [log = std::move(log)](std::span<const at::Tensor> tensors) { log(tensors.front()); });
  }
}

}  // namespace fulgur::detail
