#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <fulgur/core/context.h>

#include "supervised/named_metrics.h"

namespace fulgur::detail {

struct Confusion {
  /// `[C, C]` by target and prediction, or `[C, 2, 2]` for C labels.
  at::Tensor matrix;
  bool has_nan = false;

  bool is_of_labels() const { return matrix.dim() == 3; }
};

/// The metrics "per_class" and "confusion_matrix", which both come from the counts of one evaluation.
class ClassReport {
 public:
  struct Names {
    std::vector<std::string> classes{};
    /// Those of a model with a yes or no for each of several targets.
    std::vector<std::string> labels{};
  };

  /// It does what those of `metrics` ask for that it `has`.
  explicit ClassReport(const std::vector<std::string>& metrics);

  static bool has(std::string_view metric) { return metric == "per_class" || metric == "confusion_matrix"; }
  bool is_wanted() const { return logs_classes_ || writes_matrix_; }

  void clear() { by_loader_.clear(); }
  void update(std::int64_t loader, OutputKind kind, const Compared& pair, std::int64_t ignore_index);

  /// Collective. At the end of an epoch of the `part`, "val" or "test": logs the values and writes the file.
  void finish(Context& context, const std::string& part, const Names& names);

 private:
  class Score;

  struct Counting {
    NamedMetric matrix;
    at::Tensor has_nan;
  };

  /// Collective. By loader, what all ranks have counted. Counting starts over.
  std::map<std::int64_t, Confusion> add_up(const Group& group);
  void log_score(Context& context, const std::string& key, double value);
  void write(Context& context, const std::string& stem, const Confusion& confusion,
             const std::vector<std::string>& classes);

  bool logs_classes_;
  bool writes_matrix_;
  std::map<std::int64_t, Counting> by_loader_;
  /// By key.
  std::map<std::string, std::shared_ptr<Score>> scores_;
  bool has_named_folder_ = false;
};

}  // namespace fulgur::detail
