#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <fulgur/core/context.h>

#include "base/file.h"
#include "base/scope.h"
#include "core/cursor.h"
#include "distributed/replica.h"
#include "libtorch/profiling.h"

namespace fulgur::detail {

/// Writes fingerprints of what training does into `audit/`, in the form that docs/reference/reproducibility.md
/// describes.
class Audit : NonCopyable {
 public:
  /// Collective.
  Audit(Context& context, const Cursor& cursor, NamedTensors parameters);

  /// In this order, for the rank whose turn it is.
  void step_begins(const AnyBatch& batch);
  void loss_is(const at::Tensor& loss);

  /// These are the same on all ranks, and so only rank 0 records them.
  void gradients_are_ready();
  void weights_have_changed();

  /// Stops recording ops, which `step_begins` and `gradients_are_ready` start at the chosen step.
  void pause();

 private:
  void record_ops();
  void write(std::string_view what, const std::vector<std::string>& fields);

  Context& context_;
  const Cursor& cursor_;
  NamedTensors parameters_;
  OutputFile file_;
  /// The global step as the batch began.
  std::int64_t step_;
  std::unique_ptr<OpLog> ops_;
};

}  // namespace fulgur::detail
