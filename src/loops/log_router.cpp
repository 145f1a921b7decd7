#include "loops/log_router.h"

#include "base/messages.h"
#include "config/yaml.h"
#include "core/sites.h"
#include "distributed/access.h"

namespace fulgur::detail {

void LogRouter::share_log_dir() {
  trainer_.has_loggers = !trainer_.loggers.empty();
  if (group_.size() == 1) return;
  std::tie(trainer_.shared_log_dir, trainer_.has_loggers) =
      from_rank_zero(group_, "opening the logs", std::pair(trainer_.log_dir(), trainer_.has_loggers));
}

void LogRouter::log(const Site& site, std::string_view name, const LogValue& value, const LogOptions& options) {
  require(site.logging != Logging::Never && tracker_ != nullptr,
          "log: {:?} can't be logged in {}, where no training, validation or test epoch is under way. Log it in a step "
          "or an epoch hook, or send it straight to the loggers with Context::log_metrics.",
          name, site.name);
  tracker_->log(site, name, value, options);
  if (tracker_->shares_steps()) consensus_.announce_shared_steps();
}

void LogRouter::log_metrics(const Scalars& metrics) {
  const DeviceScalars row(metrics.begin(), metrics.end());
  for (const auto& [key, value] : row) trainer_.latest.callbacks[key] = trainer_.latest.loggers[key] = value;
  write(row, training_step());
}

bool LogRouter::should_log() const {
  const std::int64_t every = trainer_.options.log_every_n_steps;
  const bool is_last_chance = evaluation_step_ == nullptr && !trainer_.stop_requests.empty();
  return !is_sanity_check_ && every > 0 && ((step() + 1) % every == 0 || is_last_chance);
}

std::optional<double> LogRouter::metric(std::string_view name) const {
  const auto found = trainer_.latest.callbacks.find(name);
  if (found == trainer_.latest.callbacks.end()) return std::nullopt;
  return found->second.read();
}

std::optional<double> LogRouter::shared_metric(std::string_view name) {
  if (tracker_) tracker_->synchronize();
  for (const std::optional<double>& value : from_all(group_, "reading a monitored value", metric(name))) {
    if (value) return value;
  }
  return std::nullopt;
}

bool LogRouter::is_current(std::string_view name) {
  if (tracker_) tracker_->synchronize();
  const int is_current = trainer_.latest.is_current(name) ? 1 : 0;
  return std::ranges::max(from_all(group_, "reading a monitored value", is_current)) == 1;
}

Mode LogRouter::better_direction(std::string_view name) const {
  const int rises = trainer_.latest.rising.contains(name) ? 1 : 0;
  return std::ranges::max(from_all(group_, "reading a monitored value", rises)) == 1 ? Mode::Max : Mode::Min;
}

void LogRouter::write(const DeviceScalars& row, std::int64_t step) {
  if (row.empty() || trainer_.loggers.empty()) return;
  if (held_) return static_cast<void>(held_->emplace_back(row, step));
  const Profiler::Span timed(profiler_, site::loggers.name);
  const Scalars scalars = read_all(row);
  for (const auto& logger : trainer_.loggers) logger->log_metrics(scalars, step);
}

void LogRouter::release_rows() {
  const auto rows = std::exchange(held_, std::nullopt);
  if (!rows) return;
  for (const auto& [row, step] : *rows) write(row, step);
}

void LogRouter::write_with_epoch(DeviceScalars row, std::int64_t step) {
  if (row.empty() || trainer_.loggers.empty()) return;
  if (const auto own = row.extract("step")) {
    const double chosen = own.mapped().read();
    require(std::abs(chosen) < 0x1p63, "log: the key \"step\" sets the loggers' step, and is {}. Log a count.", chosen);
    step = static_cast<std::int64_t>(chosen);
  } else {
    row.emplace("epoch", static_cast<double>(trainer_.cursor->epoch));
  }
  write(row, step);
}

void LogRouter::log_hyperparameters(const Value& of_module, const Value& of_data) const {
  Value::Dict merged = *of_module.get_if<Value::Dict>();
  for (const auto& [name, value] : *of_data.get_if<Value::Dict>()) {
    const Value* other = of_module.find(name);
    if (!other) {
      merged.emplace_back(name, value);
    } else if (*other != value) {
      fail("save_hyperparameters: {:?} is {} in the module and {} in the data module. Make them equal, or rename one.",
           name, trim(to_yaml(*other)), trim(to_yaml(value)));
    }
  }
  for (const auto& [name, value] : trainer_.logged_settings) {
    if (!of_module.find(name) && !of_data.find(name)) merged.emplace_back(name, value);
  }
  for (const auto& logger : trainer_.loggers) logger->log_hyperparams(merged);
}

}  // namespace fulgur::detail
