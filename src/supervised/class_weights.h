#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fulgur/base/value.h>

#include "core/data_shaped.h"
#include "supervised/losses.h"

namespace fulgur::detail {

/// The names of the data's classes, by their numbers. Those beyond its end have none.
using ClassNames = std::function<std::vector<std::string>()>;

/// How much each class counts in the loss.
class ClassWeights {
 public:
  /// Throws unless `given` is null, a list of weights, a dict of them by class, or "balanced".
  ClassWeights(Value given, ClassNames names);

  bool is_set() const { return !given_.is_null(); }
  bool is_balanced() const { return given_ == "balanced"; }
  /// The same for all ways to write the same list or dict.
  std::string description() const;

  /// Collective. Goes over the training data, for balanced weights.
  void count(const TrainingSample& sample, const Group& group, OutputKind kind, std::int64_t ignore_index);
  /// The samples of each class, for checkpoints. Empty until they have been counted.
  const std::vector<double>& counts() const { return counts_; }
  void set_counts(std::vector<double> counts);

  /// A weight for each of so many `classes`, with the type and device of `beside`.
  const at::Tensor& for_classes(std::int64_t classes, const at::Tensor& beside);

 private:
  std::vector<double> balanced(std::size_t classes) const;
  std::vector<double> by_name(std::size_t classes) const;

  Value given_;
  ClassNames names_;
  std::vector<double> counts_;
  at::Tensor weights_;
};

}  // namespace fulgur::detail
