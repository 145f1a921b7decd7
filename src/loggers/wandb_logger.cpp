#include <fulgur/loggers/wandb_logger.h>

#include <random>

#include "base/file.h"
#include "base/messages.h"
#include "config/json.h"
#include "loggers/histogram.h"
#include "loggers/keys.h"
#include "loggers/png.h"
#include "loggers/run_folder.h"
#include "loggers/saved_state.h"
#include "loggers/wandb_options.h"
#include "loggers/wandb_sender.h"

namespace fulgur {

namespace {

// What wandb records for a Python program that ends with an exception, and with a KeyboardInterrupt.
constexpr int failed_exit_code = 1;
constexpr int interrupted_exit_code = 255;

/// Tells which run a folder belongs to, wherever it has moved.
constexpr const char* wandb_id_file = "wandb_id.txt";

/// Like wandb's own. Runs with the same seed get different ones.
std::string new_wandb_id() {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz0123456789";
  std::random_device random;
  std::string id(8, ' ');
  for (char& letter : id) letter = letters[random() % letters.size()];
  return id;
}

bool has_id(const std::filesystem::path& folder, const std::string& id) {
  return exists(folder / wandb_id_file) && detail::has_content(folder / wandb_id_file, id + '\n');
}

std::string wandb_run_chosen_by(const WandbLoggerOptions& options) {
  return detail::to_json(detail::to_value(std::tuple(options.entity, options.id, options.name, options.project)));
}

/// Runs with an ID or a name have a folder each, so that one doesn't resume from another's last checkpoint.
std::string wandb_experiment(const WandbLoggerOptions& options) {
  return detail::experiment_path(*options.project, options.id ? options.id : options.name);
}

}  // namespace

WandbLogger::WandbLogger(Options options)
    : FolderLogger(options.save_dir, wandb_experiment(detail::resolved(options)), std::nullopt),
      options_(detail::resolved(std::move(options))),
      id_(options_.id.value_or(new_wandb_id())) {}

WandbLogger::~WandbLogger() = default;

void WandbLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  Value::Dict values;
  for (const auto& [key, value] : metrics) values.emplace_back(detail::prefixed(options_.prefix, key), value);
  started().add(detail::wandb_request({{"call", "metrics"}, {"step", step}, {"values", std::move(values)}}));
}

void WandbLogger::log_hyperparams(const Value& hparams) {
  // First, so that a call that is refused for a missing package leaves no file.
  detail::WandbSender& sender = started();
  FolderLogger::log_hyperparams(hparams);
  sender.set_config(this->hparams());
}

void WandbLogger::log_text(std::string_view key, std::string_view text, std::int64_t step) {
  log_media("text", key, step, {{"text", std::string(text)}});
}

void WandbLogger::log_histogram(std::string_view key, std::span<const double> values, std::int64_t step) {
  const detail::Histogram histogram = detail::histogram_of(values);
  if (histogram.counts.empty()) return;
  log_media("histogram", key, step,
            {{"counts", detail::to_value(histogram.counts)}, {"edges", detail::to_value(histogram.edges)}});
}

void WandbLogger::log_image(std::string_view key, const Image& image, std::int64_t step) {
  log_media("image", key, step, {}, detail::encode_png(image));
}

void WandbLogger::finalize(Status status) {
  FolderLogger::finalize(status);
  const int exit_code = status == Status::Failed ? failed_exit_code : interrupted_exit_code;
  if (sender_) sender_->finalize(status == Status::Success ? 0 : exit_code);
}

Value WandbLogger::state_dict() {
  const std::filesystem::path folder = *log_dir();
  if (!has_id(folder, id_))
    detail::replace_file(folder / wandb_id_file, [&](detail::OutputFile& file) { file.write(id_ + '\n'); });
  return Value::Dict{{"folder", folder.string()}, {"id", id_}, {"run", wandb_run_chosen_by(options_)}};
}

void WandbLogger::load_state_dict(const Value& state) {
  const detail::SavedState saved(state, "WandbLogger");
  const auto saved_folder = saved.get<std::filesystem::path>("folder");
  auto id = saved.get<std::string>("id");
  const bool is_named = id == options_.id;
  if (!is_named && saved.get<std::string>("run") != wandb_run_chosen_by(options_)) {
    detail::inform("WandbLogger: entity, id, name or project has changed, so the checkpoint's run is left as it is.");
    start_anew();
    return;
  }
  switch_to(std::move(id));
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    if (folder.filename() == saved_folder.filename() && has_id(folder, id_)) continue_in(folder);
  }
}

void WandbLogger::branch_from(const Value& /*state*/) {
  switch_to(options_.id.value_or(new_wandb_id()));
  leave_folder();
}

detail::WandbSender& WandbLogger::started() {
  if (sender_) return *sender_;
  const double seconds = std::min(options_.flush_timeout.seconds(), detail::forever_seconds);
  detail::WandbSenderSettings settings{.arguments = detail::wandb_arguments(options_, id_, save_dir()),
                                       .command = detail::wandb_command(options_.python, seconds),
                                       .flush_seconds = seconds,
                                       .resume = options_.resume.value_or("allow")};
  detail::require_wandb(settings.command);
  sender_ = std::make_unique<detail::WandbSender>(std::move(settings));
  return *sender_;
}

void WandbLogger::log_media(const char* kind, std::string_view key, std::int64_t step, Value::Dict fields,
                            std::string_view payload) {
  fields.insert(fields.end(), {{"call", kind}, {"key", detail::prefixed(options_.prefix, key)}, {"step", step}});
  started().add(detail::wandb_request(std::move(fields), payload));
}

void WandbLogger::switch_to(std::string id) {
  if (id != id_) sender_.reset();
  id_ = std::move(id);
  options_.resume = "allow";
}

}  // namespace fulgur
