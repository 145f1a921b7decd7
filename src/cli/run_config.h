#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "cli/schema.h"
#include "config/interpolation.h"

namespace fulgur::detail {

/// The config of one run, and the way from there to a Trainer that is ready for its model. Command lines and the C
/// interface both take it.
///
/// The user's files and flags go over what the checkpoints to start from say, and that goes over the program's
/// defaults: a checkpoint's weights fit only its own model, and its seed made the split of the data. What the user has
/// got wrong is thrown as a `ConfigMistake`.
class RunConfig {
 public:
  /// Reads those checkpoints that `given` names by their paths. The first of the `subcommands`, if there is one,
  /// chooses the section of a file that counts. `schema` is borrowed.
  ///
  /// If the data's options `name_the_data`, and nothing secret, they are logged and come along with checkpoints.
  RunConfig(const Schema& schema, Layer defaults, std::vector<Layer> given, std::vector<std::string> subcommands,
            bool name_the_data = false);

  /// All of it, or a part such as "model". It is final after `set_up`.
  const Value& values() const { return values_; }
  const Value& at(std::string_view key) const { return *values_.find(key); }

  TrainerOptions trainer_options() const { return Schema::trainer_options(values_); }

  /// Collective. Finds the other checkpoints, seeds, and gives `trainer` its callbacks and loggers, and one that saves
  /// this config. This must then stay in place for as long as `trainer` runs.
  void set_up(Trainer& trainer);

  /// After `set_up`: how the fit makes its optimizer and scheduler. Empty if the config names none.
  Optimize optimize() const;

  /// The files to start from. What follows a fit has its best checkpoint, unless its own section names a file.
  FitOptions files_for(std::string_view subcommand, Trainer& trainer) const;

  /// In place of `set_up`: the config that the run would have, as YAML.
  std::string preview();

 private:
  struct SavedDefaults {
    std::filesystem::path file;
    State values;
  };

  std::string section() const { return subcommands_.empty() ? "" : subcommands_.front(); }
  std::vector<Layer> layers() const;
  Value resolved(std::string_view section) const;
  VariableUses variables() const { return {layers(), schema_.root().initial, section()}; }
  void check_sections_agree() const;

  /// Set if the first thing that happens is a fit that resumes from the file under `key`.
  std::optional<RestoreOptions> restore_from(std::string_view key) const;
  State defaults_in(const Checkpoint& checkpoint, std::string_view key) const;
  void take_defaults(SavedDefaults saved);
  void take_defaults_from_file(std::string_view key);
  void take_defaults_of_rank_zero(const Group& group);
  void take_defaults_from_search(Trainer& trainer, const Group& group);
  void stop_awaiting_checkpoint();

  void add_callbacks_and_loggers(Trainer& trainer) const;
  void seed(const Group& group) const;

  const Schema& schema_;
  Layer defaults_;
  std::vector<SavedDefaults> saved_;
  std::vector<Layer> given_;
  std::vector<std::string> subcommands_;
  bool names_the_data_;
  /// Whether a checkpoint may yet add defaults.
  bool awaits_checkpoint_ = true;
  /// Those of the first subcommand.
  Value values_;
};

}  // namespace fulgur::detail
