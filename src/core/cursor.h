#pragma once

#include <cstdint>
#include <optional>

namespace fulgur::detail {

/// Where training stands. The fit loop keeps no other record of its position.
struct Cursor {
  enum class Next { EpochStart, Batch, Validation, EpochEnd };

  Next next = Next::EpochStart;
  /// Finished epochs.
  std::int64_t epoch = 0;
  /// Batches trained on in this epoch, and whether the latest was its last.
  std::int64_t batches = 0;
  bool exhausted = false;
  /// Both are 0 unless this epoch began with another batch size or accumulation. See `Pass::shift` for the first. The
  /// second is the count of batches at which some group of accumulated batches began.
  std::int64_t sample_shift = 0;
  std::int64_t group_start = 0;
  /// Batches trained on in all epochs.
  std::int64_t total_batches = 0;
  /// Steps of all optimizers.
  std::int64_t global_step = 0;
  /// Finished groups of accumulated batches, which is the loggers' axis. With several optimizers it grows more slowly
  /// than `global_step`.
  std::int64_t logger_step = 0;
  std::int64_t accumulate_grad_batches = 1;
  /// How many more groups the run has had than its present settings would have given.
  std::int64_t extra_groups = 0;

  /// The epochs in which the loaders were last asked for.
  std::optional<std::int64_t> training_loaded_in;
  std::optional<std::int64_t> validation_loaded_in;

  /// Whether the latest batch left its gradients for a later one to step on.
  bool accumulating() const { return !exhausted && batches_in_group() != 0; }
  std::int64_t batches_in_group() const { return (batches - group_start) % accumulate_grad_batches; }
  /// Whether a limit or a request ended the latest epoch before its data did.
  bool was_cut_short() const { return next == Next::EpochStart && (batches > 0 || sample_shift > 0) && !exhausted; }
};

/// A cursor that all can read, and only the fit loop can move.
class FitCursor {
 public:
  const Cursor& operator*() const { return cursor_; }
  const Cursor* operator->() const { return &cursor_; }
  void set_accumulation(std::int64_t batches) { cursor_.accumulate_grad_batches = batches; }

 private:
  friend class FitLoop;

  Cursor cursor_;
};

}  // namespace fulgur::detail
