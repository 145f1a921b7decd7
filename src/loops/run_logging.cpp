// The way of a logged value through a run: from user code to a tracker, and from there to the loggers.

#include "base/messages.h"
#include "config/yaml.h"
#include "distributed/access.h"
#include "loops/run.h"

namespace fulgur::detail {

std::filesystem::path TrainerState::log_dir() const {
  for (const auto& logger : loggers) {
    if (auto folder = logger->log_dir()) return *std::move(folder);
  }
  return shared_log_dir.value_or(options.default_root_dir);
}

void Run::share_log_dir() {
  rig_.has_loggers = !rig_.loggers.empty();
  if (group_.size() == 1) return;
  std::tie(rig_.shared_log_dir, rig_.has_loggers) =
      from_rank_zero(group_, "opening the logs", std::pair(log_dir(), rig_.has_loggers));
}

void Run::log(std::string_view name, const LogValue& value, const LogOptions& options) {
  require(site_->logging != Logging::Never && tracker_ != nullptr,
          "log: {:?} can't be logged in {}, where no training, validation or test epoch is under way. Log it in a step "
          "or an epoch hook, or send it straight to the loggers with Context::log_metrics.",
          name, site_->name);
  tracker_->log(*site_, name, value, options);
  if (tracker_->shares_steps()) consensus_.announce_shared_steps();
}

void Run::log_metrics(const Scalars& metrics) {
  const DeviceScalars row(metrics.begin(), metrics.end());
  for (const auto& [key, value] : row) rig_.board.callbacks[key] = rig_.board.loggers[key] = value;
  write(row, rig_.cursor.logger_step);
}

bool Run::should_log() const {
  const std::int64_t every = options().log_every_n_steps;
  const bool is_last_chance = axis_ == &rig_.cursor.logger_step && stop_requested();
  return every > 0 && !sanity_checking_ && ((logger_step() + 1) % every == 0 || is_last_chance);
}

std::optional<double> Run::metric(std::string_view name) {
  const auto found = rig_.board.callbacks.find(name);
  if (found == rig_.board.callbacks.end()) return std::nullopt;
  return found->second.read();
}

std::optional<double> Run::shared_metric(std::string_view name) {
  if (tracker_) tracker_->synchronize();
  for (const std::optional<double>& value : from_all(group_, "reading a monitored value", metric(name))) {
    if (value) return value;
  }
  return std::nullopt;
}

void Run::write(const DeviceScalars& row, std::int64_t step) {
  if (row.empty() || rig_.loggers.empty()) return;
  const Profiler::Span timed(profiler_.get(), site::loggers.name);
  const Scalars scalars = read_all(row);
  for (const auto& logger : rig_.loggers) logger->log_metrics(scalars, step);
}

void Run::write_with_epoch(DeviceScalars row, std::int64_t step) {
  if (row.empty() || rig_.loggers.empty()) return;
  if (const auto own = row.extract("step")) {
    const double chosen = own.mapped().read();
    require(std::abs(chosen) < 0x1p63, "log: the key \"step\" sets the loggers' step, and is {}. Log a count.", chosen);
    step = static_cast<std::int64_t>(chosen);
  } else {
    row.emplace("epoch", static_cast<double>(current_epoch()));
  }
  write(row, step);
}

void Run::log_hyperparameters() {
  Value::Dict merged = *module_.hparams().get_if<Value::Dict>();
  for (const auto& [name, value] : *data_.hparams().get_if<Value::Dict>()) {
    const Value* other = module_.hparams().find(name);
    if (!other) {
      merged.emplace_back(name, value);
    } else if (*other != value) {
      fail("save_hyperparameters: {:?} is {} in the module and {} in the data module. Make them equal, or rename one.",
           name, trim(to_yaml(*other)), trim(to_yaml(value)));
    }
  }
  for (const auto& logger : rig_.loggers) logger->log_hyperparams(merged);
}

}  // namespace fulgur::detail
