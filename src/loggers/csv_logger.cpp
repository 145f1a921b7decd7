#include <fulgur/loggers/csv_logger.h>

#include "base/messages.h"
#include "loggers/keys.h"
#include "loggers/metrics_file.h"
#include "loggers/saved_state.h"

namespace fulgur {

CSVLogger::CSVLogger(Options options)
    : FolderLogger(options.save_dir / options.name, options.version), options_(std::move(options)) {}

CSVLogger::~CSVLogger() = default;

void CSVLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  detail::MetricsFile::Row row;
  for (const auto& [key, value] : metrics) {
    row[detail::MetricsFile::column_for(detail::prefixed(options_.prefix, key))] = detail::text("{}", value);
  }
  row["step"] = std::to_string(step);
  metrics_file().append(row);
}

Value CSVLogger::state_dict() {
  const detail::MetricsFile::Mark mark = metrics_file().mark();
  return Value::Dict{{"folder", log_dir()->string()},
                     {"metrics", Value::Dict{{"checksum", mark.checksum}, {"rows", mark.rows}}}};
}

void CSVLogger::load_state_dict(const Value& state) {
  const detail::SavedState saved(state, "CSVLogger");
  const auto saved_folder = saved.get<std::filesystem::path>("folder");
  const detail::SavedState metrics = saved.part("metrics");
  const detail::MetricsFile::Mark mark{.checksum = metrics.get<std::int64_t>("checksum"),
                                       .rows = metrics.get<std::int64_t>("rows")};
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    // The experiment may have moved. Its rows then tell whether this is the same run, if there are any.
    const bool may_be_it = mark.rows > 0 ? folder.filename() == saved_folder.filename() : folder == saved_folder;
    if (!may_be_it || !std::filesystem::is_directory(folder)) continue;
    auto file = std::make_unique<detail::MetricsFile>(folder / "metrics.csv");
    if (!file->rewind(mark)) break;
    continue_in(folder);
    metrics_ = std::move(file);
    return;
  }
  detail::inform("CSVLogger: the checkpoint's rows are not here, so {:?} starts without them. They were in {:?}.",
                 start_anew().string(), saved_folder.string());
}

detail::MetricsFile& CSVLogger::metrics_file() {
  if (!metrics_) metrics_ = std::make_unique<detail::MetricsFile>(*log_dir() / "metrics.csv");
  return *metrics_;
}

}  // namespace fulgur
