#include "metrics/samples.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "capture/recorder.h"
#include "device/capabilities.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

using metrics::ClassificationOptions;
using metrics::Task;

/// A replayed step makes the check too.
void check_on_host(const at::Tensor& labels, const std::function<void(const at::Tensor&)>& check) {
  if (!Recorder::active()) return check(labels);
  Recorder::active()->run_effect("a check of labels", {&labels, 1}, [check](auto tensors) { check(tensors.front()); });
}

void check_are_labels(std::string_view owner, const at::Tensor& target, bool may_be_floating) {
  if (!target.is_floating_point()) return;
  if (may_be_floating && capabilities_of(target.device()).asserts)
    return at::_assert_async((target == target.round()).all(), "A label is not a whole number.");
  check_on_host(target, [owner = std::string(owner), may_be_floating](const at::Tensor& labels) {
    require(may_be_floating && at::equal(labels, labels.round()),
            "{}: the target must be labels, and is {}. Convert it to torch::kLong.", owner,
            python_name(labels.scalar_type()));
  });
}

Samples multiclass(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target,
                   const ClassificationOptions& options) {
  if (!predictions.is_floating_point() && predictions.sizes() == target.sizes()) {
    require(options.num_classes && options.top_k == 1,
            "{}: the predictions are labels. Pass the scores, or set num_classes and leave top_k at 1.", owner);
    check_labels(owner, predictions, *options.num_classes);
    return {predictions.flatten().to(at::kLong), target.flatten(), {}, *options.num_classes};
  }
  require(predictions.is_floating_point() && predictions.dim() >= 2 && predictions.size(1) > 1 &&
              predictions.select(1, 0).sizes() == target.sizes(),
          "{}: the predictions have the shape {}, and the target {}. Pass scores [N, C] and labels [N], or set task.",
          owner, predictions.sizes(), target.sizes());
  const std::int64_t classes = predictions.size(1);
  require(options.top_k <= classes, "{}: top_k is {}, but there are {} classes. Lower it.", owner, options.top_k,
          classes);
  return {predictions.movedim(1, -1).reshape({-1, classes}), target.flatten(), {}, classes};
}

Samples yes_or_no(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target, Task task) {
  require(predictions.sizes() == target.sizes() && (task == Task::Binary || target.dim() >= 2),
          "{}: the predictions have the shape {}, and the target {}. Give both the same: [N] for Binary, [N, C] for "
          "Multilabel.",
          owner, predictions.sizes(), target.sizes());
  const std::int64_t classes = task == Task::Binary ? 1 : target.size(1);
  const auto rows = [&](const at::Tensor& all) {
    return (task == Task::Binary ? all : all.movedim(1, -1)).reshape({-1, classes});
  };
  const at::Tensor scores = rows(predictions).to(at::promote_types(predictions.scalar_type(), at::kFloat));
  return {scores, rows(target), {}, classes};
}

}  // namespace

at::Tensor Samples::labels(const ClassificationOptions& options, bool from_logits) const {
  if (options.task != Task::Multiclass)
    return ((from_logits ? predictions.sigmoid() : predictions) > options.threshold).to(at::kLong);
  if (predictions.dim() == 1) return predictions;
  if (options.top_k == 1) return predictions.argmax(1);
  const at::Tensor top = std::get<1>(predictions.topk(options.top_k, 1));
  return at::where((top == target.unsqueeze(1)).any(1), target, top.select(1, 0));
}

at::Tensor Samples::is_nan() const {
  return predictions.dim() > target.dim() ? predictions.isnan().any(1) : predictions.isnan();
}

at::Tensor Samples::are_logits(const ClassificationOptions& options) const {
  if (options.from_logits) return at::full({}, *options.from_logits, target.options().dtype(at::kBool));
  const at::Tensor is_outside = (predictions < 0).logical_or(predictions > 1);
  return (predictions.dim() > target.dim() ? is_outside.any(1) : is_outside).logical_and(counts).any();
}

ClassificationOptions checked(std::string_view owner, ClassificationOptions options) {
  require_at_least(owner, "top_k", options.top_k, 1);
  require_at_least(owner, "num_classes", options.num_classes.value_or(1), 1);
  require(options.threshold >= 0 && options.threshold <= 1, "{}: threshold is {}. Set it to a probability.", owner,
          options.threshold);
  require(options.top_k == 1 || options.task == Task::Multiclass, "{}: top_k is for Task::Multiclass. Leave it at 1.",
          owner);
  return options;
}

Samples samples_of(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target,
                   const ClassificationOptions& options) {
  const bool is_multiclass = options.task == Task::Multiclass;
  check_are_labels(owner, target, /*may_be_floating=*/!is_multiclass);
  Samples samples = is_multiclass ? multiclass(owner, predictions.detach(), target.to(at::kLong), options)
                                  : yes_or_no(owner, predictions.detach(), target.to(at::kLong), options.task);
  require(options.task == Task::Binary || options.num_classes.value_or(samples.classes) == samples.classes,
          "{}: num_classes is {}, but the predictions have {}. Correct it, or leave it unset.", owner,
          options.num_classes.value_or(0), samples.classes);
  samples.counts =
      options.ignore_index ? (samples.target != *options.ignore_index).to(at::kLong) : at::ones_like(samples.target);
  samples.target = samples.target * samples.counts;
  check_labels(owner, samples.target, is_multiclass ? samples.classes : 2);
  return samples;
}

void check_labels(std::string_view owner, const at::Tensor& labels, std::int64_t classes) {
  // An error of our own would have to wait for the device.
  if (capabilities_of(labels.device()).asserts)
    return at::_assert_async((labels >= 0).logical_and(labels < classes).all(), "A label is out of range.");
  if (labels.numel() == 0) return;
  check_on_host(labels, [owner = std::string(owner), classes](const at::Tensor& all) {
    const auto [least, greatest] = all.aminmax();
    for (const auto label : {least.item<std::int64_t>(), greatest.item<std::int64_t>()}) {
      require(label >= 0 && label < classes, "{}: a label is {}. Keep labels from 0 to {}, or set ignore_index.", owner,
              label, classes - 1);
    }
  });
}

}  // namespace fulgur::detail
