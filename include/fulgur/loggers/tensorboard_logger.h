#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/loggers/folder_logger.h>

namespace fulgur {

namespace detail {
class EventFile;
}

struct TensorBoardLoggerOptions {
  /// The experiment's folder within `save_dir`; may be empty.
  std::string name = "fulgur_logs";
  /// Put before each key, with a hyphen.
  std::string prefix{};
  /// Where the experiment's folder is. Empty, it is the Trainer's `default_root_dir`.
  std::filesystem::path save_dir{};
  /// The run's folder: a number N means `version_N`, and other text is the name itself. Events that are already there
  /// are kept. Unset, the run gets a new number, which it shares with the Trainer's `CSVLogger` of the same experiment.
  std::optional<std::string> version{};
};

/// Writes TensorBoard's event files and `hparams.yaml` into `save_dir/name/version_N/`. Each event goes to the file as
/// it is logged.
class TensorBoardLogger final : public detail::FolderLogger {
 public:
  using Options = TensorBoardLoggerOptions;

  explicit TensorBoardLogger(Options options = {});
  ~TensorBoardLogger() override;

  void log_metrics(const Scalars& metrics, std::int64_t step) override;
  void log_hyperparams(const Value& hparams) override;
  void finalize(Status status) override;

  /// TensorBoard shows the text as Markdown.
  void log_text(std::string_view key, std::string_view text, std::int64_t step) override;
  /// NaN and infinities are left out.
  void log_histogram(std::string_view key, std::span<const double> values, std::int64_t step) override;
  /// Throws if the image's bytes don't fit its size.
  void log_image(std::string_view key, const Image& image, std::int64_t step) override;

  /// A resumed run goes on in its folder if that is still in `save_dir/name/`. Events that follow the checkpoint's are
  /// dropped, and the files that had them are kept as `events.superseded_N`.
  Value state_dict() override;
  void load_state_dict(const Value& state) override;
  /// A branch has a new folder, with a copy of the checkpoint's events.
  void branch_from(const Value& state) override;

 private:
  struct Origin;

  std::unique_ptr<Origin> find_events(const Value& state);
  detail::EventFile& event_file();
  std::string tag(std::string_view key) const;

  Options options_;
  std::unique_ptr<detail::EventFile> events_;
  /// The events to go on from. Nothing is done about them before the next is written.
  std::unique_ptr<Origin> origin_;
};

}  // namespace fulgur
