#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <fulgur/core/module_base.h>

#include "checkpoint/format.h"
#include "checkpoint/kept_options.h"
#include "checkpoint/trained_only.h"
#include "device/hardware.h"
#include "metrics/latest_values.h"

namespace fulgur::detail {

/// What a Trainer keeps from one call to the next.
struct TrainerState {
  /// The Trainer's, with `max_epochs` as the latest `fit` has filled it in.
  TrainerOptions options;
  Hardware hardware{};
  std::vector<std::shared_ptr<Callback>> callbacks{};
  std::vector<std::shared_ptr<Logger>> loggers{};
  Cursor cursor{};
  LatestValues latest{};
  /// What the latest call's shuffling derives from.
  std::uint64_t seed = 0;
  /// Off in a trial of the Tuner, whose learning rates are not the schedulers' to set.
  bool steps_schedulers = true;

  /// What rank 0 last told the others of its loggers.
  std::optional<std::filesystem::path> shared_log_dir{};
  bool has_loggers = false;

  // What a checkpoint needs of the latest `fit`, also after that has returned.
  /// Only compared.
  const ModuleBase* fitted = nullptr;
  Optimization optimization{};
  KeptOptions kept_options{};
  UntrainedParameters untrained{};
  /// Set if it ended at a safe point.
  std::optional<FitState> last_fit{};
  std::int64_t saved_at = 0;
  /// See `Checkpoint::run_id`. 0 until the first save.
  std::int64_t run_id = 0;
  /// The file that the latest call's `weights_path` meant, if it was read.
  std::filesystem::path weights_file{};

  std::filesystem::path log_dir() const {
    for (const auto& logger : loggers) {
      if (auto folder = logger->log_dir()) return *std::move(folder);
    }
    return shared_log_dir.value_or(options.default_root_dir);
  }
};

}  // namespace fulgur::detail
