#pragma once

// Metrics of classifiers, with the results of torchmetrics. In `update(predictions, target)`, by `Task`:
//
//   Multiclass  scores [N, C, ...] or labels [N, ...]          labels [N, ...]
//   Binary      scores or 0 and 1 [N, ...]                     0 and 1, of the same shape
//   Multilabel  scores or 0 and 1 [N, C, ...]                  0 and 1, of the same shape
//
// Scores are probabilities, or logits if any in the batch lies outside 0 to 1.

#include <cstdint>
#include <optional>

#include <fulgur/metrics/metric.h>

namespace fulgur::metrics {

enum class Task { Multiclass, Binary, Multilabel };

enum class Average {
  Micro,     ///< Pool the samples of all classes.
  Macro,     ///< The mean over the classes. In `Multiclass`, over those that occur.
  Weighted,  ///< The mean weighted by each class's samples.
  None,      ///< One value a class, for `compute`.
};

struct ClassificationOptions {
  /// Unset, it is `Micro`, and `Macro` for `AUROC`.
  std::optional<Average> average{};
  /// Leave out the samples that have this target.
  std::optional<std::int64_t> ignore_index{};
  /// Needed only when multiclass predictions are labels.
  std::optional<std::int64_t> num_classes{};
  Task task = Task::Multiclass;
  /// A binary or multilabel probability above this means 1.
  double threshold = 0.5;
  /// A multiclass prediction is right if the target is among its K highest scores.
  std::int64_t top_k = 1;
};

/// What metrics of true and false positives and negatives have in common.
class CountingMetric : public Metric {
 public:
  using Options = ClassificationOptions;

  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  friend class Accuracy;
  friend class Precision;
  friend class Recall;
  friend class F1;

  enum class Kind { Accuracy, Precision, Recall, F1 };

  CountingMetric(Kind kind, Options options);
  at::Tensor value_of(const States& states) const final;

  Kind kind_;
  Options options_;
};

class Accuracy : public CountingMetric {
 public:
  Accuracy(Options options = {}) : CountingMetric(Kind::Accuracy, options) {}
};

class Precision : public CountingMetric {
 public:
  Precision(Options options = {}) : CountingMetric(Kind::Precision, options) {}
};

class Recall : public CountingMetric {
 public:
  Recall(Options options = {}) : CountingMetric(Kind::Recall, options) {}
};

class F1 : public CountingMetric {
 public:
  F1(Options options = {}) : CountingMetric(Kind::F1, options) {}
};

/// Counts by target and prediction: `[C, C]`, or `[2, 2]` for `Binary` and `[C, 2, 2]` for `Multilabel`. Being no
/// single number, it is read with `compute` rather than logged, and reset by you.
class ConfusionMatrix : public Metric {
 public:
  using Options = ClassificationOptions;

  ConfusionMatrix(Options options = {});
  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;

  Options options_;
};

/// The exact area under the ROC curve, of each class against the rest. It keeps every score until it is reset. A class
/// without positives or without negatives counts as 0.
class AUROC : public Metric {
 public:
  using Options = ClassificationOptions;

  AUROC(Options options = {});
  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;

  Options options_;
};

struct PerplexityOptions {
  /// Leave out the tokens that have this target, such as padding.
  std::optional<std::int64_t> ignore_index{};
};

/// e to the mean cross-entropy of all tokens.
class Perplexity : public Metric {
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
