#pragma once

#include <set>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <fulgur/supervised/supervised_batch.h>

namespace fulgur::detail {

/// Finds out beforehand whether a step would fail on a batch. Once a step has begun, the other ranks depend on it.
class BatchScreen {
 public:
  /// Returns false if `batch` has NaN or infinity, or what the model's type would turn into that. Otherwise it passes
  /// a copy to `rehearse`, which may throw, unless a batch of the same shapes and range of classes has been through.
  /// `rehearse` returns whether it could tell.
  bool admits(const SupervisedBatch& batch, bool has_doubles, c10::function_ref<bool(SupervisedBatch)> rehearse);

 private:
  std::set<std::vector<double>> passed_;
};

}  // namespace fulgur::detail
