// What passes from one run to the next: the config that it saves, and what its checkpoints tell about it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <fulgur/config/option.h>
#include <fulgur/core/callback.h>
#include <fulgur/core/restore_options.h>

#include "config/merge.h"
#include "loops/trainer_state.h"

namespace fulgur::detail {

/// A config with the seed of a checkpoint, and those of its hyperparameters that are options of `model`. If a fit is to
/// `restore` its optimizer and scheduler, it has those too.
Value config_of(const Checkpoint& checkpoint, const Option& model, const std::optional<RestoreOptions>& restore);

/// The last of the files among `layers` that has the name of a saved config; empty if there is none.
std::filesystem::path run_config_among(std::span<const Layer> layers);

/// A run's saved config names the checkpoint that it started from, which that run may have deleted or replaced since.
/// If `layer` is such a config, this throws or warns accordingly.
void check_saved_start(const Layer& layer, const std::filesystem::path& ckpt_path);

/// Writes the config into the run's folder, once nothing can refuse the call any more. It never replaces a file: if
/// `config.yaml` has other content, the name is `config.<subcommand>_N.yaml`.
class ConfigSaver final : public Callback {
 public:
  /// Both are borrowed.
  ConfigSaver(const Value& config, TrainerState& trainer) : config_(config), trainer_(trainer) {}

  void setup(Context&, const Event&) override { is_saved_ = false; }
  void on_load_checkpoint(Context& context, const Event& event) override;
  // Whichever of these comes first.
  void on_train_start(Context& context, const Event&) override { save(context); }
  void on_validation_start(Context& context, const Event&) override { save(context); }
  void on_test_start(Context& context, const Event&) override { save(context); }
  void on_predict_start(Context& context, const Event&) override { save(context); }
  void teardown(Context& context, const Event&) override { save(context); }

 private:
  void save(Context& context);

  const Value& config_;
  TrainerState& trainer_;
  bool is_saved_ = false;
};

/// In the order of `Stage`.
inline const std::vector<std::string>& subcommand_names() {
  static const std::vector<std::string> names{"fit", "validate", "test", "predict"};
  return names;
}

}  // namespace fulgur::detail
