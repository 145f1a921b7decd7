#include <fulgur/loggers/mlflow_logger.h>

#include <random>

#include <fulgur/config/from_value.h>

#include "base/messages.h"
#include "config/json.h"
#include "loggers/keys.h"
#include "loggers/mlflow_names.h"
#include "loggers/mlflow_params.h"
#include "loggers/mlflow_sender.h"
#include "loggers/saved_state.h"
#include "port/port.h"

namespace fulgur {

namespace {

constexpr std::size_t max_experiment_name_length = 500;
/// Keeps a dead server from slowing down checkpoints.
constexpr std::size_t max_points_in_checkpoint = 10'000;

/// Runs with the same seed get different ones.
std::string new_token() {
  std::random_device random;
  return detail::text("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

void check(const MLFlowLoggerOptions& options) {
  const std::string& name = options.experiment_name;
  detail::require(!name.empty() && detail::cut_to_characters(name, max_experiment_name_length) == name,
                  "MLFlowLogger: experiment_name is {:?}. Give it 1 to {} characters of UTF-8.", name,
                  max_experiment_name_length);
  detail::require(options.run_id != "", "MLFlowLogger: run_id is empty. Leave it unset for a new run.");
  detail::require_at_least("MLFlowLogger", "flush_timeout", options.flush_timeout.seconds(), 0);
  detail::require_at_least("MLFlowLogger", "max_queue", options.max_queue, 1);
}

detail::MLFlowEntries tags_of(const MLFlowLoggerOptions& options) {
  detail::MLFlowEntries tags;
  if (!options.run_id) tags["mlflow.source.name"] = detail::port::program_name();
  detail::MLFlowNames names;
  for (const auto& [key, value] : options.tags) tags[names.name_for(key)] = value;
  if (options.run_name) tags.erase("mlflow.runName");
  return tags;
}

std::string run_chosen_by(const MLFlowLoggerOptions& options) {
  return detail::to_json(detail::to_value(std::tuple(options.experiment_name, options.run_id, options.run_name)));
}

std::string_view mlflow_status(Status status) {
  if (status == Status::Success) return "FINISHED";
  return status == Status::Failed ? "FAILED" : "KILLED";
}

}  // namespace

struct MLFlowLogger::Impl {
  detail::MLFlowSender& started() {
    if (!sender) sender.emplace(server, options, token, tags_of(options));
    if (!unsent.empty()) sender->add_points(std::exchange(unsent, {}));
    return *sender;
  }

  Options options;
  detail::MLFlowServer server;
  std::string token = new_token();
  detail::MLFlowNames metric_names;
  detail::MLFlowNames param_names;
  /// From a checkpoint. They wait until something is logged, since the resume may yet be refused.
  std::vector<detail::MLFlowPoint> unsent;
  std::optional<detail::MLFlowSender> sender;
};

MLFlowLogger::MLFlowLogger(Options options) : impl_(std::make_unique<Impl>()) {
  check(options);
  impl_->server = detail::mlflow_server(options.tracking_uri);
  impl_->options = std::move(options);
}

MLFlowLogger::~MLFlowLogger() = default;

void MLFlowLogger::log_metrics(const Scalars& metrics, std::int64_t step) {
  const std::int64_t now = detail::mlflow_time();
  std::vector<detail::MLFlowPoint> points;
  for (const auto& [key, value] : metrics) {
    const std::string& name =
        impl_->metric_names.name_for(detail::as_utf8(detail::prefixed(impl_->options.prefix, key)));
    points.push_back({.key = name, .step = step, .timestamp = now, .value = detail::mlflow_number(value)});
  }
  impl_->started().add_points(std::move(points));
}

void MLFlowLogger::log_hyperparams(const Value& hparams) {
  detail::MLFlowEntries params;
  for (const auto& [key, value] : detail::mlflow_params(detail::named_hyperparameters(hparams)))
    params[impl_->param_names.name_for(key)] = value;
  impl_->started().add_params(params);
}

void MLFlowLogger::finalize(Status status) {
  if (impl_->sender || (status != Status::Failed && !impl_->unsent.empty()))
    impl_->started().finish(mlflow_status(status));
}

Value MLFlowLogger::state_dict() {
  std::vector<detail::MLFlowPoint> unsent = impl_->unsent;
  if (impl_->sender) unsent = impl_->sender->unsent_points(max_points_in_checkpoint);
  return Value::Dict{{"metric_names", detail::to_value(impl_->metric_names.given())},
                     {"run", run_chosen_by(impl_->options)},
                     {"token", impl_->token},
                     // If the process dies before they are sent, nothing would log them again.
                     {"unsent_points", detail::to_json(detail::to_value(unsent))}};
}

void MLFlowLogger::load_state_dict(const Value& state) {
  const detail::SavedState saved(state, "MLFlowLogger");
  auto metric_names = saved.get<detail::MLFlowNames::Given>("metric_names");
  auto token = saved.get<std::string>("token");
  // The token goes into a search expression.
  detail::require(!token.empty() && token.find_first_not_of("0123456789abcdef") == std::string::npos,
                  "MLFlowLogger: its token for the run is damaged. Resume from another checkpoint.");
  if (saved.get<std::string>("run") != run_chosen_by(impl_->options)) {
    detail::inform(
        "MLFlowLogger: experiment_name, run_id or run_name has changed, so the checkpoint's run is left as it is.");
    return;
  }
  auto unsent = detail::read_new<std::vector<detail::MLFlowPoint>>(
      detail::parse_json(saved.get<std::string>("unsent_points"), 2), "MLFlowLogger.unsent_points");
  impl_->sender.reset();
  impl_->token = std::move(token);
  impl_->metric_names = detail::MLFlowNames(std::move(metric_names));
  impl_->unsent = std::move(unsent);
}

void MLFlowLogger::branch_from(const Value& /*state*/) {
  impl_->sender.reset();
  impl_->token = new_token();
}

const MLFlowLogger::Options& MLFlowLogger::options() const { return impl_->options; }

std::optional<std::string> MLFlowLogger::run_id() const {
  return impl_->sender ? impl_->sender->run_id() : std::nullopt;
}

}  // namespace fulgur
