#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <fulgur/core/module_base.h>

#include "base/random.h"
#include "checkpoint/format.h"
#include "checkpoint/trained_only.h"
#include "checkpoint/weight_survey.h"
#include "config/interpolation.h"
#include "device/hardware.h"
#include "metrics/latest_values.h"

namespace fulgur::detail {

/// Where a call comes from.
struct Lineage {
  /// See `Context::ckpt_path` and `Context::is_branch`.
  std::filesystem::path checkpoint{};
  bool is_branch = false;
};

/// What a Trainer keeps from one call to the next.
struct TrainerState {
  /// The Trainer's, with `max_epochs` as the latest `fit` has filled it in.
  TrainerOptions options;
  Hardware hardware{};
  std::vector<std::shared_ptr<Callback>> callbacks{};
  std::vector<std::shared_ptr<Logger>> loggers{};
  FitCursor cursor{};
  StopRequests stop_requests{};
  EvaluatedBatches evaluated{};
  LatestValues latest{};
  /// What the latest call's shuffling derives from.
  std::uint64_t seed = 0;
  /// See `Context::stop_schedulers`.
  bool steps_schedulers = true;
  /// See `Context::has_epochs`.
  bool has_epochs = true;
  /// For the C interface. Its fit writes nothing before it needs to, and a save that fails doesn't end it.
  bool serves_solver = false;

  // Other threads use these.
  /// See `Trainer::interrupt`.
  std::atomic<bool> is_interrupted = false;
  /// The cursor's, as of the latest safe point.
  std::atomic<std::int64_t> shown_epoch = 0;
  std::atomic<std::int64_t> shown_step = 0;
  /// Those that have drawn noise since the latest training batch.
  std::atomic<std::int64_t> predictions = 0;

  /// What rank 0 last told the others of its loggers.
  std::optional<std::filesystem::path> shared_log_dir{};
  bool has_loggers = false;

  /// The files that the present call is made from, and those that a host adds to each call.
  Experiment experiment{};
  Experiment hosts_files{};
  /// What a command line adds: a config that it has read and that a run may have saved, and its use of variables.
  std::filesystem::path run_config{};
  VariableUses variables{};
  /// What its config adds to the loggers' hyperparameters. Checkpoints don't get these.
  Value::Dict logged_settings{};

  // What a checkpoint needs of the latest `fit`, also after that has returned.
  /// Only compared.
  const ModuleBase* fitted = nullptr;
  Optimization optimization{};
  /// The weights and buffers that had NaN or infinity from its start, as a mask may; and those that gained some.
  std::set<std::string> began_nonfinite{};
  std::vector<std::string> ended_nonfinite{};
  /// The weights that a validation has scored after so many batches, if its hooks have put others in since.
  struct Validated {
    std::int64_t batches;
    State weights;
  };
  std::optional<Validated> validated{};
  /// What its checkpoints say, as far as that stays the same.
  Origin origin{};
  /// The files that have the latest weights that were saved, with their `Origin::weights_id`.
  std::map<std::filesystem::path, std::int64_t> latest_files{};
  /// See `Origin::is_final`. Empty if there is none.
  std::filesystem::path final_file{};
  UntrainedParameters untrained{};
  /// Set if it ended at a safe point.
  std::optional<FitState> last_fit{};
  std::int64_t saved_at = 0;
  /// See `Checkpoint::run_id`. 0 until the first save.
  std::int64_t run_id = 0;
  /// The file that the latest call's `weights_path` meant, if it was read.
  std::filesystem::path weights_file{};

  /// The keys in `survey`, which is of `model`, that were finite when its fit began.
  std::vector<std::string> turned_nonfinite(const ModuleBase& model, const WeightSurvey& survey) const {
    std::vector<std::string> keys;
    if (fitted == &model) std::ranges::set_difference(survey.nonfinite, began_nonfinite, std::back_inserter(keys));
    return keys;
  }

  /// For the noise of the next prediction between two steps. It is another for each prediction and rank.
  std::uint64_t next_noise() {
    const std::uint64_t of_rank = derive_seed(seed, ~static_cast<std::uint64_t>(hardware.placement.rank));
    return derive_seed(derive_seed(of_rank, cursor->total_batches), predictions++);
  }

  /// See `Origin::weights_id`.
  std::int64_t id_of(const WeightSurvey& survey) const {
    return static_cast<std::int64_t>(derive_seed(survey.digest, cursor->total_batches) >> 1U);
  }

  void add_config(const std::filesystem::path& file) {
    if (std::ranges::count(origin.configs, file) == 0) origin.configs.push_back(file);
  }

  /// Each with the key of its state.
  std::vector<std::pair<std::string, CheckpointKeeper*>> keepers() const {
    std::vector<std::pair<std::string, CheckpointKeeper*>> found;
    for (const auto& [key, callback] : with_keys(callbacks)) {
      if (auto* keeper = dynamic_cast<CheckpointKeeper*>(callback)) found.emplace_back(key, keeper);
    }
    return found;
  }

  std::filesystem::path log_dir() const {
    for (const auto& logger : loggers) {
      if (auto folder = logger->log_dir()) return *std::move(folder);
    }
    return shared_log_dir.value_or(options.default_root_dir);
  }
};

}  // namespace fulgur::detail
