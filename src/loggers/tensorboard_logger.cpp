#include <fulgur/loggers/tensorboard_logger.h>

#include "base/messages.h"
#include "loggers/event_file.h"
#include "loggers/keys.h"
#include "loggers/saved_state.h"
#include "loggers/summaries.h"

namespace fulgur {

struct TensorBoardLogger::Origin {
  std::filesystem::path folder;
  detail::EventFile::Mark mark;
};

TensorBoardLogger::TensorBoardLogger(Options options)
    : FolderLogger(options.save_dir, options.name, options.version), options_(std::move(options)) {}

TensorBoardLogger::~TensorBoardLogger() = default;

void TensorBoardLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  Scalars tagged;
  for (const auto& [key, value] : metrics) tagged[tag(key)] = value;
  event_file().append(detail::scalar_summary(tagged), step);
}

void TensorBoardLogger::log_hyperparams(const Value& hparams) {
  const Value::Dict earlier = this->hparams();
  FolderLogger::log_hyperparams(hparams);
  if (this->hparams() != earlier) event_file().append(detail::hparams_summary(detail::flattened(this->hparams())), 0);
}

void TensorBoardLogger::finalize(Status status) {
  if (events_) events_->mark();
  if (status == Status::Failed) origin_.reset();
  FolderLogger::finalize(status);
}

void TensorBoardLogger::log_text(std::string_view key, std::string_view text, std::int64_t step) {
  event_file().append(detail::text_summary(tag(key), detail::as_utf8(std::string(text))), step);
}

void TensorBoardLogger::log_histogram(std::string_view key, std::span<const double> values, std::int64_t step) {
  event_file().append(detail::histogram_summary(tag(key), values), step);
}

void TensorBoardLogger::log_image(std::string_view key, const Image& image, std::int64_t step) {
  const detail::Message summary = detail::image_summary(tag(key), image);
  event_file().append(summary, step);
}

Value TensorBoardLogger::state_dict() {
  return Value::Dict{{"events", detail::to_value(event_file().mark())}, {"folder", log_dir()->string()}};
}

void TensorBoardLogger::load_state_dict(const Value& state) {
  origin_ = find_events(state);
  if (origin_) return continue_in(origin_->folder);
  detail::inform(
      "TensorBoardLogger: the checkpoint's events are not here, so {:?} starts without them. They were in {:?}.",
      start_anew().string(), detail::SavedState(state, "TensorBoardLogger").get<std::string>("folder"));
}

void TensorBoardLogger::branch_from(const Value& state) {
  origin_ = find_events(state);
  events_.reset();
  leave_folder();
}

std::unique_ptr<TensorBoardLogger::Origin> TensorBoardLogger::find_events(const Value& state) {
  const detail::SavedState saved(state, "TensorBoardLogger");
  const auto saved_folder = saved.get<std::filesystem::path>("folder");
  const detail::SavedState events = saved.part("events");
  const detail::EventFile::Mark mark{.bytes = events.get<std::int64_t>("bytes"),
                                     .checksum = events.get<std::int64_t>("checksum"),
                                     .file = events.get<std::string>("file"),
                                     .highest_step = events.get<std::int64_t>("highest_step")};
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    // The experiment may have moved. The events tell whether this is the same run.
    if (folder.filename() == saved_folder.filename() && detail::EventFile::reaches(folder, mark))
      return std::make_unique<Origin>(folder, mark);
  }
  return nullptr;
}

detail::EventFile& TensorBoardLogger::event_file() {
  if (events_ && !origin_) return *events_;
  const std::filesystem::path folder = *log_dir();
  const std::unique_ptr<Origin> origin = std::move(origin_);
  events_ = origin ? detail::EventFile::resume(origin->folder, origin->mark, folder)
                   : std::make_unique<detail::EventFile>(folder);
  return *events_;
}

// TensorBoard drops a whole event if one of its tags isn't UTF-8.
std::string TensorBoardLogger::tag(std::string_view key) const {
  return detail::as_utf8(detail::prefixed(options_.prefix, key));
}

}  // namespace fulgur
