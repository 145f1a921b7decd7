// How a run tells its sweep what it has achieved: by a file in its own folder, which goes where the run goes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/core/callback.h>

#include "loops/trainer_state.h"

namespace fulgur::tool {

/// Has the `SweepRecord::key` in a process that a sweep has started.
inline constexpr const char* sweep_variable = "FULGUR_SWEEP";

struct SweepRecord {
  static constexpr const char* file_name = "sweep.yaml";

  /// Nothing if the folder has none.
  static std::optional<SweepRecord> read(const std::filesystem::path& folder);

  /// What tells the run's settings and files from all others.
  std::string key{};
  bool is_finished = false;
  bool has_turned_nan = false;
  std::int64_t epochs = 0;
  /// The key by which the run ranks its checkpoints, and the values of the validation in which that was best. Without
  /// validation, it is the last `train_loss`.
  std::string monitor{};
  bool is_better_higher = false;
  Scalars scores{};
};

class SweepRecorder final : public Callback {
 public:
  /// Null unless a sweep has started this process. `trainer` is borrowed.
  static std::shared_ptr<SweepRecorder> if_in_sweep(const detail::TrainerState& trainer);

  SweepRecorder(std::string key, const detail::TrainerState& trainer)
      : trainer_(trainer), record_{.key = std::move(key)} {}

  void on_train_start(Context& context, const Event& event) override;
  void on_validation_end(Context& context, const Event& event) override;
  /// Once the fit has returned, and so all of its files are safe.
  void finish();

 private:
  void save() const;

  const detail::TrainerState& trainer_;
  SweepRecord record_;
  /// Set on rank 0, once training has started.
  std::filesystem::path folder_;
};

}  // namespace fulgur::tool
