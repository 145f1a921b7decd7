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

}  // namespace

struct WandbLogger::Impl {
  explicit Impl(Options given) : options(detail::resolved(std::move(given))) {}

  /// Runs with an ID or a name have a folder each, so that one doesn't resume from another's last checkpoint.
  std::filesystem::path experiment() const {
    return detail::experiment_path(*options.project, options.id ? options.id : options.name);
  }

  detail::WandbSender& started() {
    if (sender) return *sender;
    const double seconds = std::min(options.flush_timeout.seconds(), detail::forever_seconds);
    detail::ChildCommand command = detail::wandb_command(options.python, seconds);
    detail::require_wandb(command);
    return sender.emplace(detail::WandbSenderSettings{.arguments = detail::wandb_arguments(options, id),
                                                      .command = std::move(command),
                                                      .flush_seconds = seconds,
                                                      .resume = resume});
  }

  void log_media(const char* kind, std::string_view key, std::int64_t step, Value::Dict fields,
                 std::string_view payload = {}) {
    fields.insert(fields.end(), {{"call", kind}, {"key", detail::prefixed(options.prefix, key)}, {"step", step}});
    started().add(detail::wandb_request(std::move(fields), payload));
  }

  void switch_to(std::string run, std::string may_exist) {
    if (run != id) sender.reset();
    id = std::move(run);
    resume = std::move(may_exist);
  }

  Options options;
  std::string id = options.id.value_or(new_wandb_id());
  std::string resume = options.resume.value_or("allow");
  std::optional<detail::WandbSender> sender;
};

WandbLogger::WandbLogger(Options options) : WandbLogger(std::make_unique<Impl>(std::move(options))) {}

WandbLogger::WandbLogger(std::unique_ptr<Impl> impl)
    : FolderLogger(impl->options.save_dir, impl->experiment(), std::nullopt), impl_(std::move(impl)) {
  impl_->options.save_dir = save_dir();
}

void WandbLogger::set_default_root_dir(const std::filesystem::path& folder) {
  FolderLogger::set_default_root_dir(folder);
  impl_->options.save_dir = save_dir();
}

WandbLogger::~WandbLogger() = default;

void WandbLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  Value::Dict values;
  for (const auto& [key, value] : metrics) values.emplace_back(detail::prefixed(impl_->options.prefix, key), value);
  impl_->started().add(detail::wandb_request({{"call", "metrics"}, {"step", step}, {"values", std::move(values)}}));
}

void WandbLogger::log_hyperparams(const Value& hparams) {
  // First, so that a call that is refused for a missing package leaves no file.
  detail::WandbSender& sender = impl_->started();
  FolderLogger::log_hyperparams(hparams);
  sender.set_config(this->hparams());
}

void WandbLogger::log_text(std::string_view key, std::string_view text, std::int64_t step) {
  impl_->log_media("text", key, step, {{"text", std::string(text)}});
}

void WandbLogger::log_histogram(std::string_view key, std::span<const double> values, std::int64_t step) {
  const detail::Histogram histogram = detail::histogram_of(values);
  if (histogram.counts.empty()) return;
  impl_->log_media("histogram", key, step,
                   {{"counts", detail::to_value(histogram.counts)}, {"edges", detail::to_value(histogram.edges)}});
}

void WandbLogger::log_image(std::string_view key, const Image& image, std::int64_t step) {
  impl_->log_media("image", key, step, {}, detail::encode_png(image));
}

void WandbLogger::finalize(Status status) {
  FolderLogger::finalize(status);
  if (!impl_->sender) return;
  if (status == Status::Success) return impl_->sender->flush();
  // The program may be about to end without running destructors.
  impl_->sender->finish(status == Status::Failed ? failed_exit_code : interrupted_exit_code);
}

Value WandbLogger::state_dict() {
  const std::filesystem::path folder = *log_dir();
  if (!has_id(folder, impl_->id))
    detail::replace_file(folder / wandb_id_file, [&](detail::OutputFile& file) { file.write(impl_->id + '\n'); });
  return Value::Dict{{"folder", folder.string()}, {"id", impl_->id}, {"run", wandb_run_chosen_by(impl_->options)}};
}

void WandbLogger::load_state_dict(const Value& state) {
  const detail::SavedState saved(state, "WandbLogger");
  const auto saved_folder = saved.get<std::filesystem::path>("folder");
  auto id = saved.get<std::string>("id");
  const bool is_named = id == impl_->options.id;
  if (!is_named && saved.get<std::string>("run") != wandb_run_chosen_by(impl_->options)) {
    detail::inform("WandbLogger: entity, id, name or project has changed, so the checkpoint's run is left as it is.");
    start_anew();
    return;
  }
  impl_->switch_to(std::move(id), "allow");
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    if (folder.filename() == saved_folder.filename() && has_id(folder, impl_->id)) continue_in(folder);
  }
}

void WandbLogger::branch_from(const Value& /*state*/) {
  impl_->switch_to(impl_->options.id.value_or(new_wandb_id()), "allow");
  leave_folder();
}

std::string WandbLogger::id() const { return impl_->id; }

}  // namespace fulgur
