#include "metrics/recorded_log.h"

#include <array>

#include "base/messages.h"
#include "capture/recorder.h"
#include "metrics/metric_states.h"

namespace fulgur::detail {

struct LogValueAccess {
  static const Metric* metric(const LogValue& value) { return value.metric_; }
  static std::optional<double> number(const LogValue& value) { return value.number_; }
  static const at::Tensor& tensor(const LogValue& value) { return value.tensor_; }
  static const at::Tensor& weight(const LogValue& value) { return value.weight_; }
};

namespace {

/// Those that `log` doesn't itself demand to be the same each time.
std::string varying(const LogOptions& options) {
  return options.batch_size ? text(" at the batch_size {}", *options.batch_size) : "";
}

}  // namespace

void record_log(std::string_view name, const LogValue& value, const LogOptions& options,
                std::function<void(const LogValue&)> log) {
  Recorder& recorder = *Recorder::active();
  const std::string description = text("the log of {:?}{}", name, varying(options));
  if (const Metric* metric = LogValueAccess::metric(value)) {
    const std::shared_ptr<MetricUpdates>& updates = MetricUpdates::of(*metric);
    recorder.run_effect(text("{} from {}", description, updates->recorded_name(recorder)), {},
                        [updates, log = std::move(log)](auto) { log(*updates->metric); });
  } else if (const std::optional<double> number = LogValueAccess::number(value)) {
    recorder.run_effect(text("{} as the number {}", description, *number), {},
                        [number, log = std::move(log)](auto) { log(*number); });
  } else if (const at::Tensor& weight = LogValueAccess::weight(value); weight.defined()) {
    recorder.run_effect(description, std::array{LogValueAccess::tensor(value), weight},
                        [log = std::move(log)](std::span<const at::Tensor> pair) { log({pair[0], pair[1]}); });
  } else {
    recorder.run_effect(description, {&LogValueAccess::tensor(value), 1},
                        [log = std::move(log)](std::span<const at::Tensor> tensors) { log(tensors.front()); });
  }
}

}  // namespace fulgur::detail
