#include <fulgur/metrics/classification.h>

#include <limits>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "metrics/samples.h"

namespace fulgur {
namespace {

using detail::widened;
using metrics::Average;
using metrics::Task;

at::Tensor ratio_or_zero(const at::Tensor& part, const at::Tensor& whole) { return (part / whole).where(whole > 0, 0); }

at::Tensor histogram(const at::Tensor& bins, const at::Tensor& counts, std::int64_t size) {
  return at::zeros({size}, counts.options()).index_add_(0, bins.flatten(), counts.flatten());
}

at::Tensor averaged(const at::Tensor& scores, Average average, const at::Tensor& support, const at::Tensor& occurs) {
  if (average == Average::None) return scores;
  const at::Tensor weights = widened(average == Average::Weighted ? support : occurs);
  return ratio_or_zero((scores * weights).sum(), weights.sum());
}

/// The chance that a positive has a higher score than a negative, where a tie counts half.
at::Tensor area_under_curve(const at::Tensor& scores, const at::Tensor& is_positive, const at::Tensor& counts) {
  const at::Tensor positive = is_positive.logical_and(counts).flatten();
  const at::Tensor negative = is_positive.logical_not().logical_and(counts).flatten();
  const at::Tensor all = scores.flatten().contiguous();
  // Dropping the other scores would wait for the device. As infinities they sort behind the negatives.
  const at::Tensor sorted = std::get<0>(all.where(negative, std::numeric_limits<double>::infinity()).sort());
  const at::Tensor negatives = negative.sum();
  const auto negatives_below = [&](bool or_equal) {
    return at::searchsorted(sorted, all, /*out_int32=*/false, /*right=*/or_equal).minimum(negatives);
  };
  const at::Tensor half_wins = ((negatives_below(false) + negatives_below(true)) * positive).sum();
  return widened(half_wins) / widened((2 * positive.sum() * negatives).clamp_min(1));
}

}  // namespace

detail::CountingMetric::CountingMetric(Kind kind, Options options)
    : Metric({{"actual", Merge::Sum}, {"all", Merge::Sum}, {"hits", Merge::Sum}, {"predicted", Merge::Sum}}),
      kind_(kind),
      options_(checked(enum_name(kind), options)) {}

void detail::CountingMetric::update(const at::Tensor& predictions, const at::Tensor& target) {
  const Samples samples = samples_of(enum_name(kind_), predictions, target, options_);
  const at::Tensor labels = samples.labels(options_);
  const auto by_class = [&](const at::Tensor& which, const at::Tensor& counts) {
    return options_.task == Task::Multiclass ? histogram(which, counts, samples.classes) : (which * counts).sum(0);
  };
  add("actual", by_class(samples.target, samples.counts));
  add("all", samples.counts.sum(0));
  add("hits", by_class(labels, samples.counts * (labels == samples.target)));
  add("predicted", by_class(labels, samples.counts));
}

at::Tensor detail::CountingMetric::value_of(const States& states) const {
  const at::Tensor actual = widened(states.at("actual"));
  const at::Tensor predicted = widened(states.at("predicted"));
  const bool is_multiclass = options_.task == Task::Multiclass;
  at::Tensor part = widened(states.at("hits"));
  at::Tensor whole = kind_ == Kind::Precision ? predicted : actual;
  if (kind_ == Kind::F1) whole = (actual + predicted) / 2;
  if (kind_ == Kind::Accuracy && !is_multiclass) {
    whole = widened(states.at("all"));
    part = whole - actual - predicted + 2 * part;
  }
  const Average average = options_.task == Task::Binary ? Average::Micro : options_.average;
  if (average == Average::Micro) return ratio_or_zero(part.sum(), whole.sum());
  // With top_k, torchmetrics leaves out a class that is only predicted, except in F1.
  const at::Tensor occurs = options_.top_k == 1 || kind_ == Kind::F1 ? actual + predicted > 0 : actual > 0;
  return averaged(ratio_or_zero(part, whole), average, actual, is_multiclass ? occurs : at::ones_like(actual));
}

namespace metrics {

ConfusionMatrix::ConfusionMatrix(Options options)
    : Metric({{"matrix", Merge::Sum}}),
      options_(detail::checked("ConfusionMatrix", {.ignore_index = options.ignore_index,
                                                   .num_classes = options.num_classes,
                                                   .task = options.task,
                                                   .threshold = options.threshold})) {}

void ConfusionMatrix::update(const at::Tensor& predictions, const at::Tensor& target) {
  const detail::Samples samples = detail::samples_of("ConfusionMatrix", predictions, target, options_);
  const std::int64_t classes = samples.classes;
  if (options_.task == Task::Multiclass) {
    const at::Tensor cells = samples.target * classes + samples.labels(options_);
    return add("matrix", histogram(cells, samples.counts, classes * classes).view({classes, classes}));
  }
  const at::Tensor cells =
      4 * at::arange(classes, samples.target.options()) + 2 * samples.target + samples.labels(options_);
  const at::Tensor matrices = histogram(cells, samples.counts, 4 * classes).view({classes, 2, 2});
  add("matrix", options_.task == Task::Binary ? matrices[0] : matrices);
}

at::Tensor ConfusionMatrix::value_of(const States& states) const { return states.at("matrix"); }

AUROC::AUROC(Options options)
    : Metric({{"counts", Merge::Concatenate}, {"scores", Merge::Concatenate}, {"target", Merge::Concatenate}}),
      options_(detail::checked("AUROC", {.average = options.average,
                                         .ignore_index = options.ignore_index,
                                         .num_classes = options.num_classes,
                                         .task = options.task})) {}

void AUROC::update(const at::Tensor& predictions, const at::Tensor& target) {
  detail::require(predictions.is_floating_point(), "AUROC: the predictions are labels. Pass the scores.");
  const detail::Samples samples = detail::samples_of("AUROC", predictions, target, options_);
  const at::Tensor scores = samples.predictions.to(at::promote_types(predictions.scalar_type(), at::kFloat));
  add("counts", samples.counts.to(at::kBool));
  add("scores", options_.task == Task::Multiclass ? detail::as_probabilities(scores, scores.softmax(1)) : scores);
  add("target", samples.target);
}

at::Tensor AUROC::value_of(const States& states) const {
  const at::Tensor& scores = states.at("scores");
  at::Tensor counts = states.at("counts");
  at::Tensor is_positive = states.at("target") > 0;
  if (options_.task == Task::Multiclass) {
    is_positive = states.at("target").unsqueeze(1) == at::arange(scores.size(1), states.at("target").options());
    counts = counts.unsqueeze(1).expand_as(scores);
  }
  const Average average = options_.task == Task::Binary ? Average::Micro : options_.average;
  if (average == Average::Micro) return area_under_curve(scores, is_positive, counts);
  std::vector<at::Tensor> areas(scores.size(1));
  for (std::int64_t i = 0; i < scores.size(1); ++i) {
    areas[i] = area_under_curve(scores.select(1, i), is_positive.select(1, i), counts.select(1, i));
  }
  const at::Tensor support = is_positive.logical_and(counts).sum(0);
  return averaged(at::stack(areas), average, support, at::ones_like(support));
}

Perplexity::Perplexity(Options options)
    : Metric({{"entropy", Merge::Sum}, {"tokens", Merge::Sum}}), options_(options) {}

void Perplexity::update(const at::Tensor& logits, const at::Tensor& target) {
  detail::require(
      logits.dim() >= 1 && logits.sizes().slice(0, logits.dim() - 1) == target.sizes() && !target.is_floating_point(),
      "Perplexity: the logits have the shape {}, and the target {}. Pass logits [..., vocabulary] and "
      "integer tokens [...].",
      logits.sizes(), target.sizes());
  const at::Tensor counts = options_.ignore_index ? target != *options_.ignore_index : at::ones_like(target, at::kBool);
  const at::Tensor tokens = target.to(at::kLong) * counts;
  detail::check_labels("Perplexity", tokens, logits.size(-1));
  const at::Tensor all = logits.detach().log_softmax(-1, at::promote_types(logits.scalar_type(), at::kFloat));
  add("entropy", -widened(all.gather(-1, tokens.unsqueeze(-1)).squeeze(-1).where(counts, 0)).sum());
  add("tokens", counts.sum());
}

at::Tensor Perplexity::value_of(const States& states) const {
  return (states.at("entropy") / states.at("tokens")).exp();
}

}  // namespace metrics
}  // namespace fulgur
