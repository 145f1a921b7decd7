#include "supervised/named_metrics.h"

#include <algorithm>

#include <fulgur/metrics/classification.h>
#include <fulgur/metrics/regression.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

Compared as_they_are(const Compared& pair) { return pair; }

/// A target of probabilities counts as its most likely class.
Compared with_labels(const Compared& pair) {
  return {pair.output, pair.target.is_floating_point() ? pair.target.argmax(1) : pair.target};
}

Compared with_bits(const Compared& pair) { return {pair.output, pair.target.round().to(at::kLong)}; }
Compared with_classes_last(const Compared& pair) { return {pair.output.movedim(1, -1), with_labels(pair).target}; }

Compared as_rows(const Compared& pair) {
  const std::int64_t samples = pair.output.dim() == 0 ? 1 : pair.output.size(0);
  return {pair.output.reshape({samples, -1}), pair.target.reshape({samples, -1})};
}

template <class Kind, class... Options>
NamedMetric metric_of(Compared (*prepare)(const Compared&), const Options&... options) {
  const auto metric = std::make_shared<Kind>(options...);
  return {metric, [metric, prepare](const Compared& pair) {
            const auto [output, target] = prepare(pair);
            metric->update(output, target);
          }};
}

}  // namespace

OutputKind kind_for_metric(const std::string& name, std::optional<OutputKind> kind) {
  const std::vector<std::string> of_classes{"accuracy", "precision",  "recall",    "f1",
                                            "auroc",    "perplexity", "per_class", "confusion_matrix"};
  const std::vector<std::string> of_values{"mse", "mae", "r2"};
  const bool is_of_values = std::ranges::count(of_values, name) > 0;
  if (!is_of_values && std::ranges::count(of_classes, name) == 0) {
    std::vector<std::string> known = of_classes;
    known.insert(known.end(), of_values.begin(), of_values.end());
    fail("SupervisedModule: there is no metric {:?}. Choose from {}.{}", name, join(known), did_you_mean(name, known));
  }
  require(name != "perplexity" || kind == OutputKind::ClassScores,
          "SupervisedModule: perplexity needs the loss cross_entropy or nll_loss. For a language model with its own "
          "loss, take e to the val_loss.");
  require(!kind || (is_of_values ? kind == OutputKind::Values || kind == OutputKind::BinaryProbabilities
                                 : kind != OutputKind::Values),
          "SupervisedModule: the metric {} is for {}, and the loss is not. Choose from {}.", name,
          is_of_values ? "values" : "classes", join(is_of_values ? of_classes : of_values));
  return kind.value_or(is_of_values ? OutputKind::Values : OutputKind::ClassScores);
}

NamedMetric make_metric(const std::string& name, OutputKind kind, const Compared& first, std::int64_t ignore_index) {
  using namespace metrics;  // NOLINT(google-build-using-namespace): it names most of them
  if (name == "mse") return metric_of<MSE>(as_they_are);
  if (name == "mae") return metric_of<MAE>(as_they_are);
  if (name == "r2") return metric_of<R2>(as_rows);
  require(
      name != "perplexity" || !first.target.is_floating_point(),
      "SupervisedModule: perplexity needs one class for each token, and the target has probabilities. Leave it out.");
  if (name == "perplexity") return metric_of<Perplexity>(with_classes_last, PerplexityOptions{ignore_index});

  const bool is_multiclass = kind == OutputKind::ClassScores;
  const Task of_bits = first.output.dim() > 1 && first.output.size(1) > 1 ? Task::Multilabel : Task::Binary;
  const auto prepare = is_multiclass ? with_labels : with_bits;
  const ClassificationOptions options{.average = name == "accuracy" ? Average::Micro : Average::Macro,
                                      .from_logits = kind != OutputKind::BinaryProbabilities,
                                      .ignore_index = ignore_index,
                                      .task = is_multiclass ? Task::Multiclass : of_bits};
  if (name == "accuracy") return metric_of<Accuracy>(prepare, options);
  if (name == "precision") return metric_of<metrics::Precision>(prepare, options);
  if (name == "recall") return metric_of<Recall>(prepare, options);
  if (name == "f1") return metric_of<F1>(prepare, options);
  if (name == "confusion_matrix") {
    return metric_of<ConfusionMatrix>(
        prepare,
        ConfusionMatrixOptions{.from_logits = options.from_logits, .ignore_index = ignore_index, .task = options.task});
  }
  return metric_of<AUROC>(
      prepare, AUROCOptions{.from_logits = options.from_logits, .ignore_index = ignore_index, .task = options.task});
}

}  // namespace fulgur::detail
