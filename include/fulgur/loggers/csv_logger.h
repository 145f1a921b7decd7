#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/loggers/folder_logger.h>

namespace fulgur {

namespace detail {
class MetricsFile;
}

struct CSVLoggerOptions {
  /// The experiment's folder within `save_dir`; may be empty.
  std::string name = "fulgur_logs";
  /// Put before each key, with a hyphen.
  std::string prefix{};
  /// Where the experiment's folder is. Empty, it is the Trainer's `default_root_dir`.
  std::filesystem::path save_dir{};
  /// The run's folder: a number N means `version_N`, and other text is the name itself. Rows that are already there are
  /// kept. Unset, the run gets a new number, also when several start at once.
  std::optional<std::string> version{};
};

/// Writes `metrics.csv` and `hparams.yaml` into `save_dir/name/version_N/`. Each row goes to the file as it is logged.
class CSVLogger final : public detail::FolderLogger {
 public:
  using Options = CSVLoggerOptions;

  explicit CSVLogger(Options options = {});
  ~CSVLogger() override;

  void log_metrics(const Scalars& metrics, std::int64_t step) override;
  void finalize(Status status) override;

  /// A resumed run goes on in its folder if that is still in `save_dir/name/`. If rows follow the checkpoint's, the
  /// file is copied to `metrics.superseded_N.csv` and they are dropped.
  Value state_dict() override;
  void load_state_dict(const Value& state) override;
  /// A branch has a new folder, whose file starts with the checkpoint's rows.
  void branch_from(const Value& state) override;

 private:
  /// The first rows of a file.
  struct Origin {
    std::filesystem::path file;
    std::int64_t rows;
  };

  std::optional<Origin> find_rows(const Value& state);
  detail::MetricsFile& metrics_file();

  Options options_;
  std::unique_ptr<detail::MetricsFile> metrics_;
  /// What the file will start with. It is opened only to be written, so that a resume that is refused changes nothing.
  std::optional<Origin> origin_;
  bool is_between_calls_ = false;
};

}  // namespace fulgur
