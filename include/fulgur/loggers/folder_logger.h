#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fulgur/loggers/logger.h>

namespace fulgur::detail {

/// What the loggers that write into `save_dir/name/version_N/` have in common: that folder, and its `hparams.yaml`.
class FolderLogger : public Logger {
 public:
  void log_hyperparams(const Value& hparams) override;

  void set_default_root_dir(const std::filesystem::path& folder) override;
  /// Creates the folder on the first call.
  std::optional<std::filesystem::path> log_dir() override;
  std::vector<std::filesystem::path> earlier_log_dirs() override;
  /// A failed call that has written nothing leaves no folder.
  void finalize(Status status) override;

 protected:
  /// An empty `save_dir` is the Trainer's `default_root_dir`, or without a Trainer the working directory.
  FolderLogger(const std::filesystem::path& save_dir, std::filesystem::path name, std::optional<std::string> version);

  /// Absolute.
  const std::filesystem::path& save_dir() const { return save_dir_; }

  /// Makes `folder`, where a run that is resumed has its log, this logger's.
  void continue_in(const std::filesystem::path& folder);

  /// For a resumed run whose log wasn't found. Returns the folder, which is not one that another logger continues in.
  std::filesystem::path start_anew();

  /// For a branch: from now on, `log_dir` is a folder that no run has written to.
  void leave_folder();
  /// All that `log_hyperparams` has received.
  const Value::Dict& hparams() const { return hparams_; }

 private:
  struct Claim;
  friend std::optional<std::filesystem::path> folder_of_versions(const Logger& logger);
  friend void set_evaluating(Logger& logger, bool is_evaluating);
  friend void step_aside(Logger& logger);
  friend void look_first_into(Logger& logger, const std::filesystem::path& folder);
  friend void share_run_folder(Logger& logger, std::span<const std::shared_ptr<Logger>> others);

  bool follows_trainer_;
  std::filesystem::path save_dir_;
  std::filesystem::path name_;
  std::filesystem::path experiment_;
  std::optional<std::string> version_;
  std::shared_ptr<Claim> claim_;
  std::optional<std::filesystem::path> folder_;
  /// Empty unless a run to resume was found outside the experiment's folder, or under another name.
  std::filesystem::path found_run_;
  /// Whether it is the folder of a resume that may yet be refused.
  bool is_tentative_ = false;
  bool is_evaluating_ = false;
  Value::Dict hparams_;
  /// What this logger last wrote of them; unset if it has not logged any yet.
  std::optional<std::string> written_hparams_;
};

/// Makes `folder` the first of its `earlier_log_dirs`.
void look_first_into(Logger& logger, const std::filesystem::path& folder);

/// Where `logger` numbers its runs, if it does.
std::optional<std::filesystem::path> folder_of_versions(const Logger& logger);

/// An evaluation leaves the `hparams.yaml` that it finds as it is.
void set_evaluating(Logger& logger, bool is_evaluating);
/// Gives a logger that has logged nothing yet a folder beside the one that its version names.
void step_aside(Logger& logger);

/// Lets `logger` use the same `version_N` as one of `others` that writes other files into the same experiment, so that
/// one run has one folder. Does nothing for a logger that has its folder already, or none at all.
void share_run_folder(Logger& logger, std::span<const std::shared_ptr<Logger>> others);

}  // namespace fulgur::detail
