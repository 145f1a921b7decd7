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

/// The options of `data` that the run of `checkpoint` had, for evaluating it. Those that the weights carry themselves
/// are left out, and so is one that refers to a variable which isn't set now.
Value data_options_of(const Checkpoint& checkpoint, const Option& data);

/// The last of the files among `layers` that has the name of a saved config; empty if there is none.
std::filesystem::path run_config_among(std::span<const Layer> layers);

/// A run's saved config names the checkpoint that it started from, which that run may have deleted or replaced since.
/// If `layer` is such a config, this throws or warns accordingly.
void check_saved_start(const Layer& layer, const std::filesystem::path& ckpt_path);

/// Writes the config into the run's folder, once nothing can refuse the call any more. It never replaces a file: if
/// `config.yaml` has other content, the name is `config.<subcommand>_N.yaml`. The loggers get the settings that
/// decide what is learnt.
class ConfigSaver final : public Callback {
 public:
  /// Both are borrowed. With `shares_data`, loggers and checkpoints get the data's options too.
  ConfigSaver(const Value& config, TrainerState& trainer, bool shares_data)
      : config_(config), trainer_(trainer), shares_data_(shares_data) {}

  /// For a call that is to have no folder.
  void turn_off() { is_off_ = true; }

  void setup(Context& context, const Event& event) override;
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
  bool shares_data_;
  bool is_off_ = false;
  bool is_saved_ = false;
};

/// In the order of `Stage`.
inline const std::vector<std::string>& subcommand_names() {
  static const std::vector<std::string> names{"fit", "validate", "test", "predict"};
  return names;
}

}  // namespace fulgur::detail
