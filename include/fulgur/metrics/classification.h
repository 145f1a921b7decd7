#pragma once

// Metrics of classifiers, with the results of torchmetrics. In `update(predictions, target)`, by `Task`:
//
//   Multiclass  scores [N, C, ...] or labels [N, ...]          labels [N, ...]
//   Binary      scores or 0 and 1 [N, ...]                     0 and 1, of the same shape
//   Multilabel  scores or 0 and 1 [N, C, ...]                  0 and 1, of the same shape
//
// Unless `from_logits` says which they are, scores are probabilities, or logits if any since the last reset lies
// outside 0 to 1. A score that is NaN makes the value NaN.

#include <cstdint>
#include <optional>

#include <fulgur/metrics/metric.h>

namespace fulgur::metrics {

enum class Task { Multiclass, Binary, Multilabel };

enum class Average {
  Micro,     ///< Pool the samples of all classes.
  Macro,     ///< The mean over the classes. In `Multiclass`, over those that occur.
  Weighted,  ///< The mean weighted by each class's samples.
  None,      ///< One value a class.
};

/// Of `Accuracy`, `Precision`, `Recall` and `F1`.
struct ClassificationOptions {
  /// How the values of the classes become one.
  Average average = Average::Micro;
  /// Whether scores are logits rather than probabilities. Unset, they are if any in the epoch lies outside 0 to 1.
  std::optional<bool> from_logits{};
  /// Leave out the samples that have this target.
  std::optional<std::int64_t> ignore_index{};
  /// Needed only when multiclass predictions are labels.
  std::optional<std::int64_t> num_classes{};
  /// What the predictions and targets stand for.
  Task task = Task::Multiclass;
  /// A binary or multilabel probability above this means 1.
  double threshold = 0.5;
  /// A multiclass prediction is right if the target is among its K highest scores.
  std::int64_t top_k = 1;
};

class Accuracy;
class Precision;
class Recall;
class F1;

}  // namespace fulgur::metrics

namespace fulgur::detail {

/// What metrics of true and false positives and negatives have in common.
class CountingMetric : public Metric {
 public:
  using Options = metrics::ClassificationOptions;

  void update(const at::Tensor& predictions, const at::Tensor& target);
  bool higher_is_better() const override { return true; }

 private:
  friend metrics::Accuracy;
  friend metrics::Precision;
  friend metrics::Recall;
  friend metrics::F1;

  enum class Kind { Accuracy, Precision, Recall, F1 };

  CountingMetric(Kind kind, Options options);
  at::Tensor value_of(const States& states) const final;
  at::Tensor score_of(const States& states) const;

  Kind kind_;
  Options options_;
};

}  // namespace fulgur::detail

namespace fulgur::metrics {

class Accuracy final : public detail::CountingMetric {
 public:
  Accuracy(Options options = {}) : CountingMetric(Kind::Accuracy, options) {}
};

class Precision final : public detail::CountingMetric {
 public:
  Precision(Options options = {}) : CountingMetric(Kind::Precision, options) {}
};

class Recall final : public detail::CountingMetric {
 public:
  Recall(Options options = {}) : CountingMetric(Kind::Recall, options) {}
};

class F1 final : public detail::CountingMetric {
 public:
  F1(Options options = {}) : CountingMetric(Kind::F1, options) {}
};

/// The fields mean what those of `ClassificationOptions` do.
struct ConfusionMatrixOptions {
  /// Whether scores are logits rather than probabilities. Unset, they are if any in the epoch lies outside 0 to 1.
  std::optional<bool> from_logits{};
  /// Leave out the samples that have this target.
  std::optional<std::int64_t> ignore_index{};
  /// Needed only when multiclass predictions are labels.
  std::optional<std::int64_t> num_classes{};
  /// What the predictions and targets stand for.
  Task task = Task::Multiclass;
  /// A binary or multilabel probability above this means 1.
  double threshold = 0.5;
};

/// Counts by target and prediction: `[C, C]`, or `[2, 2]` for `Binary` and `[C, 2, 2]` for `Multilabel`. Being no
/// single number, it is read with `compute` rather than logged, and reset by you. It leaves out a sample whose score is
/// NaN.
class ConfusionMatrix final : public Metric {
 public:
  using Options = ConfusionMatrixOptions;

  ConfusionMatrix(Options options = {});
  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;

  ClassificationOptions options_;
};

/// The fields mean what those of `ClassificationOptions` do.
struct AUROCOptions {
  /// How the values of the classes become one.
  Average average = Average::Macro;
  /// Whether scores are logits rather than probabilities. Unset, they are if any in the epoch lies outside 0 to 1.
  std::optional<bool> from_logits{};
  /// Leave out the samples that have this target.
  std::optional<std::int64_t> ignore_index{};
  /// Needed only when multiclass predictions are labels.
  std::optional<std::int64_t> num_classes{};
  /// What the predictions and targets stand for.
  Task task = Task::Multiclass;
};

/// The exact area under the ROC curve, of each class against the rest. It keeps every score until it is reset. A class
/// without positives or without negatives counts as 0.
class AUROC final : public Metric {
 public:
  using Options = AUROCOptions;

  AUROC(Options options = {});
  void update(const at::Tensor& predictions, const at::Tensor& target);
  bool higher_is_better() const override { return true; }

 private:
  at::Tensor value_of(const States& states) const override;

  ClassificationOptions options_;
};

struct PerplexityOptions {
  /// Leave out the tokens that have this target, such as padding.
  std::optional<std::int64_t> ignore_index{};
};

/// e to the mean cross-entropy of all tokens.
class Perplexity final : public Metric {
 public:
  using Options = PerplexityOptions;

  Perplexity(Options options = {});

  /// `logits` are `[..., vocabulary]`, and `target` is `[...]`.
  void update(const at::Tensor& logits, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;

  Options options_;
};

}  // namespace fulgur::metrics
