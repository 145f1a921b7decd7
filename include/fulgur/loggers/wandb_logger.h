#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/duration.h>
#include <fulgur/loggers/folder_logger.h>

namespace fulgur {

namespace detail {
class WandbSender;
}

struct WandbLoggerOptions {
  /// A dict of entries for the run's config, besides the hyperparameters.
  Value config{};
  /// The user or team that owns the project. Unset, wandb chooses.
  std::optional<std::string> entity{};
  /// How long the end of a call of the Trainer, and then the end of the run, waits for wandb.
  Duration flush_timeout = std::chrono::seconds(30);
  /// Puts the run into a group of runs.
  std::optional<std::string> group{};
  /// The run's ID. Unset, it is `WANDB_RUN_ID`, or that of the checkpoint, or a new one.
  std::optional<std::string> id{};
  /// The kind of run, such as `train`.
  std::optional<std::string> job_type{};
  /// `online`, `offline`, `disabled` or `shared`. Unset, wandb chooses, as by `WANDB_MODE`.
  std::optional<std::string> mode{};
  /// The name that the run is shown under. Unset, wandb makes one up.
  std::optional<std::string> name{};
  /// A description of the run.
  std::optional<std::string> notes{};
  /// Only write the run into `save_dir`, for `wandb sync` to upload later.
  bool offline = false;
  /// Put before each key, with a hyphen.
  std::string prefix{};
  /// Unset, it is `WANDB_PROJECT`, or else `fulgur_logs`.
  std::optional<std::string> project{};
  /// The Python that has the `wandb` package: a path, or a name to look up in `PATH`.
  std::string python = "python3";
  /// Whether a run with this `id` may exist already: `allow`, `must`, `never` or `auto`. Unset, it is `allow`.
  std::optional<std::string> resume{};
  /// Where the project's folder and wandb's own folder `wandb` are. Empty, it is the Trainer's `default_root_dir`.
  std::filesystem::path save_dir{};
  /// Set on the run.
  std::vector<std::string> tags{};
  /// Lightning's other name for `id`.
  std::optional<std::string> version{};
};

/// Logs to Weights & Biases through the `wandb` package, which runs in a Python process of its own. The run's
/// checkpoints and `hparams.yaml` go into a folder below `save_dir/project/`. The first call that logs throws if Python
/// or the package is missing. Any later trouble with wandb gives warnings, never exceptions.
class WandbLogger final : public detail::FolderLogger {
 public:
  using Options = WandbLoggerOptions;

  /// Throws if the options are unusable. Python is first started when something is logged.
  explicit WandbLogger(Options options = {});
  /// Finishes the run, waits for that for up to `flush_timeout`, and reports what wandb never got.
  ~WandbLogger() override;

  void log_metrics(const Scalars& metrics, std::int64_t step) override;
  void log_hyperparams(const Value& hparams) override;

  /// A table with one cell.
  void log_text(std::string_view key, std::string_view text, std::int64_t step) override;
  /// NaN and infinities are left out.
  void log_histogram(std::string_view key, std::span<const double> values, std::int64_t step) override;
  /// Throws if the image's bytes don't fit its size.
  void log_image(std::string_view key, const Image& image, std::int64_t step) override;

  /// Waits for up to `flush_timeout` until wandb has all that was logged. After a success, the run stays open for the
  /// next call of the Trainer. Otherwise it is finished, and opened again if logging goes on.
  void finalize(Status status) override;

  /// A resumed run goes on under the checkpoint's ID, unless `entity`, `id`, `name` or `project` has changed.
  Value state_dict() override;
  void load_state_dict(const Value& state) override;
  /// A branch has a new folder, and is a new run unless an `id` is given.
  void branch_from(const Value& state) override;

  /// The ID of the run that is logged to.
  std::string id() const { return id_; }

 private:
  detail::WandbSender& started();
  void log_media(const char* kind, std::string_view key, std::int64_t step, Value::Dict fields,
                 std::string_view payload = {});
  void switch_to(std::string id);

  Options options_;
  std::string id_;
  std::unique_ptr<detail::WandbSender> sender_;
};

}  // namespace fulgur
