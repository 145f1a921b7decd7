#include <fulgur/metrics/classification.h>

#include <array>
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
  return (scores * weights).sum() / weights.sum().clamp_min(1);
}

at::Tensor nan_where(const at::Tensor& condition, const at::Tensor& value) {
  return value.masked_fill(condition, std::numeric_limits<double>::quiet_NaN());
}

/// Binary and multilabel counts depend on whether scores are logits, which a later batch may yet show. So `name` gets
/// what `count` gives by this batch's own evidence, and another state what to add to that if they are.
void add_counts(const auto& add, const detail::Samples& samples, const metrics::ClassificationOptions& options,
                const std::string& name, const auto& count) {
  if (options.task == Task::Multiclass || options.from_logits)
    return add(name, count(samples.labels(options, options.from_logits == true)));
  const at::Tensor of_logits = count(samples.labels(options, true));
  const at::Tensor are_logits = samples.are_logits(options);
  const at::Tensor own = at::where(are_logits, of_logits, count(samples.labels(options, false)));
  add(name, own);
  add(name + "_correction", of_logits - own);
  add("are_logits", are_logits);
}

at::Tensor counts_in(const Metric::States& states, const std::string& name) {
  const auto correction = states.find(name + "_correction");
  return correction == states.end() ? states.at(name) : states.at(name) + correction->second * states.at("are_logits");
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
  const at::Tensor area = widened(half_wins) / widened((2 * positive.sum() * negatives).clamp_min(1));
  return nan_where(all.isnan().logical_and(counts.flatten()).any(), area);
}

/// AUROC's scores, in an order that is that of the probabilities, and its targets and whether each counts.
std::array<at::Tensor, 3> kept_samples(const Metric::States& states, Task task) {
  // A checkpoint of format 1 has probabilities for its part of an epoch.
  const bool has_earlier = states.contains("scores");
  if (!states.contains("raw_scores")) return {states.at("scores"), states.at("target"), states.at("counts")};
  at::Tensor scores = states.at("raw_scores");
  if (task == Task::Multiclass || has_earlier)
    scores =
        at::where(states.at("are_logits"), task == Task::Multiclass ? scores.softmax(1) : scores.sigmoid(), scores);
  const auto whole = [&](const std::string& name, const at::Tensor& later) {
    return has_earlier ? at::cat({states.at(name).to(later.device()), later}) : later;
  };
  return {whole("scores", scores), whole("target", states.at("raw_target")), whole("counts", states.at("raw_counts"))};
}

}  // namespace

detail::CountingMetric::CountingMetric(Kind kind, Options options)
    : Metric({{"actual", Merge::Sum},
              {"all", Merge::Sum},
              {"are_logits", Merge::Max},
              {"has_nan", Merge::Max},
              {"hits", Merge::Sum},
              {"hits_correction", Merge::Sum},
              {"predicted", Merge::Sum},
              {"predicted_correction", Merge::Sum}}),
      kind_(kind),
      options_(checked(enum_name(kind), options)) {}

void detail::CountingMetric::update(const at::Tensor& predictions, const at::Tensor& target) {
  const Samples samples = samples_of(enum_name(kind_), predictions, target, options_);
  const auto add_state = [this](std::string_view state, const at::Tensor& part) { add(state, part); };
  const auto by_class = [&](const at::Tensor& which, const at::Tensor& counts) {
    return options_.task == Task::Multiclass ? histogram(which, counts, samples.classes) : (which * counts).sum(0);
  };
  add("actual", by_class(samples.target, samples.counts));
  add("all", samples.counts.sum(0));
  add("has_nan", samples.is_nan().logical_and(samples.counts).any());
  add_counts(add_state, samples, options_, "hits",
             [&](const at::Tensor& labels) { return by_class(labels, samples.counts * (labels == samples.target)); });
  add_counts(add_state, samples, options_, "predicted",
             [&](const at::Tensor& labels) { return by_class(labels, samples.counts); });
}

at::Tensor detail::CountingMetric::value_of(const States& states) const {
  const auto has_nan = states.find("has_nan");  // A checkpoint of format 1 lacks it.
  return has_nan == states.end() ? score_of(states) : nan_where(has_nan->second, score_of(states));
}

at::Tensor detail::CountingMetric::score_of(const States& states) const {
  const at::Tensor actual = widened(states.at("actual"));
  const at::Tensor predicted = widened(counts_in(states, "predicted"));
  const bool is_multiclass = options_.task == Task::Multiclass;
  at::Tensor part = widened(counts_in(states, "hits"));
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
    : Metric({{"are_logits", Merge::Max}, {"matrix", Merge::Sum}, {"matrix_correction", Merge::Sum}}),
      options_(detail::checked("ConfusionMatrix", {.from_logits = options.from_logits,
                                                   .ignore_index = options.ignore_index,
                                                   .num_classes = options.num_classes,
                                                   .task = options.task,
                                                   .threshold = options.threshold})) {}

void ConfusionMatrix::update(const at::Tensor& predictions, const at::Tensor& target) {
  const detail::Samples samples = detail::samples_of("ConfusionMatrix", predictions, target, options_);
  const std::int64_t classes = samples.classes;
  const at::Tensor counts = samples.counts * samples.is_nan().logical_not();
  const auto matrix_of = [&](const at::Tensor& labels) {
    if (options_.task == Task::Multiclass)
      return histogram(samples.target * classes + labels, counts, classes * classes).view({classes, classes});
    const at::Tensor cells = 4 * at::arange(classes, samples.target.options()) + 2 * samples.target + labels;
    const at::Tensor matrices = histogram(cells, counts, 4 * classes).view({classes, 2, 2});
    return options_.task == Task::Binary ? matrices[0] : matrices;
  };
  add_counts([this](std::string_view state, const at::Tensor& part) { add(state, part); }, samples, options_, "matrix",
             matrix_of);
}

at::Tensor ConfusionMatrix::value_of(const States& states) const { return counts_in(states, "matrix"); }

AUROC::AUROC(Options options)
    : Metric({{"are_logits", Merge::Max},
              {"raw_counts", Merge::Concatenate},
              {"raw_scores", Merge::Concatenate},
              {"raw_target", Merge::Concatenate}}),
      options_(detail::checked("AUROC", {.average = options.average,
                                         .from_logits = options.from_logits,
                                         .ignore_index = options.ignore_index,
                                         .num_classes = options.num_classes,
                                         .task = options.task})) {}

void AUROC::update(const at::Tensor& predictions, const at::Tensor& target) {
  detail::require(predictions.is_floating_point(), "AUROC: the predictions are labels. Pass the scores.");
  const detail::Samples samples = detail::samples_of("AUROC", predictions, target, options_);
  add("are_logits", samples.are_logits(options_));
  add("raw_counts", samples.counts.to(at::kBool));
  add("raw_scores", samples.predictions.to(at::promote_types(predictions.scalar_type(), at::kFloat)));
  add("raw_target", samples.target);
}

at::Tensor AUROC::value_of(const States& states) const {
  auto [scores, target, counts] = kept_samples(states, options_.task);
  at::Tensor is_positive = target > 0;
  if (options_.task == Task::Multiclass) {
    is_positive = target.unsqueeze(1) == at::arange(scores.size(1), target.options());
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
