#include <fulgur/loggers/csv_logger.h>

#include "base/messages.h"
#include "loggers/csv.h"
#include "loggers/keys.h"
#include "loggers/metrics_file.h"
#include "loggers/saved_state.h"

namespace fulgur {

CSVLogger::CSVLogger(Options options)
    : FolderLogger(options.save_dir, options.name, options.version), options_(std::move(options)) {}

CSVLogger::~CSVLogger() = default;

void CSVLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  detail::CsvRow row;
  for (const auto& [key, value] : metrics) {
    row[detail::column_for(detail::prefixed(options_.prefix, key))] = detail::text("{}", value);
  }
  row["step"] = std::to_string(step);
  metrics_file().append(row);
}

void CSVLogger::finalize(Status status) {
  if (metrics_ && !std::exchange(is_between_calls_, true)) metrics_->tidy();
  if (status == Status::Failed) origin_.reset();
  FolderLogger::finalize(status);
}

Value CSVLogger::state_dict() {
  const Value mark = detail::to_value(metrics_file().mark());
  return Value::Dict{{"folder", log_dir()->string()}, {"metrics", mark}};
}

void CSVLogger::load_state_dict(const Value& state) {
  origin_ = find_rows(state);
  if (origin_) return continue_in(origin_->file.parent_path());
  detail::inform("CSVLogger: the checkpoint's rows are not here, so {:?} starts without them. They were in {:?}.",
                 start_anew().string(), detail::SavedState(state, "CSVLogger").get<std::string>("folder"));
}

void CSVLogger::branch_from(const Value& state) {
  origin_ = find_rows(state);
  metrics_.reset();
  leave_folder();
}

std::optional<CSVLogger::Origin> CSVLogger::find_rows(const Value& state) {
  const detail::SavedState saved(state, "CSVLogger");
  const auto saved_folder = saved.get<std::filesystem::path>("folder");
  const detail::SavedState metrics = saved.part("metrics");
  const detail::MetricsFile::Mark mark{.checksum = metrics.get<std::int64_t>("checksum"),
                                       .rows = metrics.get<std::int64_t>("rows")};
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    // The experiment may have moved. Its rows then tell whether this is the same run, if there are any.
    const bool may_be_it = mark.rows > 0 ? folder.filename() == saved_folder.filename() : folder == saved_folder;
    if (may_be_it && std::filesystem::is_directory(folder) &&
        detail::MetricsFile::reaches(folder / "metrics.csv", mark))
      return Origin{folder / "metrics.csv", mark.rows};
  }
  return std::nullopt;
}

detail::MetricsFile& CSVLogger::metrics_file() {
  // Between two calls the folder is free, and another run may have added rows.
  const bool is_outdated = std::exchange(is_between_calls_, false) && metrics_ && !metrics_->is_untouched();
  if (metrics_ && !origin_ && !is_outdated) return *metrics_;
  const std::filesystem::path path = *log_dir() / "metrics.csv";
  const Origin origin = origin_.value_or(Origin{path, INT64_MAX});
  detail::make_folder(path.parent_path());
  metrics_.reset();
  metrics_ = std::make_unique<detail::MetricsFile>(path, origin.file, origin.rows);
  origin_.reset();
  return *metrics_;
}

}  // namespace fulgur
