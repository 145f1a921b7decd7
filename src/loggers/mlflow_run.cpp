#include "loggers/mlflow_run.h"

#include <cmath>
#include <limits>

#include <fulgur/config/from_value.h>

#include "base/clock.h"
#include "base/messages.h"
#include "config/json.h"
#include "loggers/keys.h"
#include "loggers/mlflow_names.h"

namespace fulgur::detail {

// The parts of MLflow's replies that matter here.
namespace mlflow {

struct Entry {
  std::string key{};
  std::string value{};
};

struct RunData {
  std::vector<MLFlowPoint> metrics{};
  std::vector<Entry> params{};
};

struct RunInfo {
  std::string run_id{};
};

struct Run {
  RunData data{};
  RunInfo info{};
};

struct Experiment {
  std::string experiment_id{};
};

struct Reply {
  Experiment experiment{};
  std::string experiment_id{};
  std::vector<MLFlowPoint> metrics{};
  std::string next_page_token{};
  Value run{};
  std::vector<Value> runs{};
};

}  // namespace mlflow

namespace {

// The server's limits.
constexpr std::size_t max_entries_in_batch = 100;
constexpr std::size_t max_batch_bytes = 1'000'000;
constexpr std::size_t max_param_length = 6000;
constexpr std::size_t max_tag_length = 8000;

constexpr const char* token_tag = "fulgur.token";

mlflow::Reply parsed(const Value& reply) { return read_new<mlflow::Reply>(reply, "the server's reply"); }

/// A value as text that is the same before and after a server has stored it. Databases turn infinities into the largest
/// finite numbers.
std::string comparable(const Value& value) {
  constexpr double largest = std::numeric_limits<double>::max();
  if (value == "Infinity") return decimal(largest);
  if (value == "-Infinity") return decimal(-largest);
  if (const auto* whole = value.get_if<std::int64_t>()) return decimal(static_cast<double>(*whole));
  return hyperparameter_text(value);
}

}  // namespace

std::int64_t mlflow_time() { return static_cast<std::int64_t>(wall_time() * 1000); }

Value mlflow_number(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return number;
}

MLFlowRun::MLFlowRun(MLFlowApi& api, MLFlowLoggerOptions options, std::string token)
    : api_(api), options_(std::move(options)), token_(std::move(token)), id_(options_.run_id) {}

std::string MLFlowRun::open() {
  const Value found = id_ ? parsed(api_.get("runs/get?run_id=" + url_encoded(*id_))).run : find_or_create();
  const auto run = read_new<mlflow::Run>(found, "the server's run");
  id_ = run.info.run_id;
  params_.clear();
  for (const auto& [key, value] : run.data.params) params_[key] = value;
  histories_.clear();
  for (const MLFlowPoint& latest : run.data.metrics) histories_[latest.key].last_step = latest.step;
  return *id_;
}

std::string MLFlowRun::experiment_id() {
  const std::string query = "experiments/get-by-name?experiment_name=" + url_encoded(options_.experiment_name);
  try {
    return parsed(api_.get(query)).experiment.experiment_id;
  } catch (const MLFlowFailure& failure) {
    if (failure.code != "RESOURCE_DOES_NOT_EXIST") throw;
  }
  try {
    const Value::Dict experiment{{"name", options_.experiment_name},
                                 {"artifact_location", to_value(options_.artifact_location)}};
    return parsed(api_.post("experiments/create", experiment)).experiment_id;
  } catch (const MLFlowFailure& failure) {
    // Another run of the same sweep may have been faster.
    if (failure.code != "RESOURCE_ALREADY_EXISTS") throw;
  }
  return parsed(api_.get(query)).experiment.experiment_id;
}

Value MLFlowRun::find_or_create() {
  const std::string experiment = experiment_id();
  const Value::Dict search{{"experiment_ids", Value::List{experiment}},
                           {"filter", text("tags.`{}` = '{}'", token_tag, token_)},
                           {"max_results", 1}};
  if (const auto runs = parsed(api_.post("runs/search", search)).runs; !runs.empty()) return runs.front();
  const Value::Dict run{{"experiment_id", experiment},
                        {"run_name", to_value(options_.run_name)},
                        {"start_time", mlflow_time()},
                        {"tags", to_value(std::vector{mlflow::Entry{token_tag, token_}})}};
  return parsed(api_.post("runs/create", run)).run;
}

void MLFlowRun::set_tags(const MLFlowEntries& tags) { log_entries("tags", tags, max_tag_length); }

void MLFlowRun::log_params(const MLFlowEntries& params) {
  MLFlowEntries added;
  for (const auto& [key, whole] : params) {
    const std::string value = cut_to_characters(whole, max_param_length);
    const auto known = params_.find(key);
    if (known == params_.end()) {
      added[key] = value;
    } else if (known->second != value && reported_changes_.insert(key).second) {
      warn(
          "MLFlowLogger: the param {:?} is now {:?}, but MLflow lets no param change, so the run keeps {:?}. For a run "
          "of its own, choose another run_name.",
          key, cut_to_characters(value, 100), cut_to_characters(known->second, 100));
    }
  }
  log_entries("params", added, max_param_length);
  params_.merge(added);
}

void MLFlowRun::log_entries(const std::string& kind, const MLFlowEntries& entries, std::size_t max_length) {
  for (auto next = entries.begin(); next != entries.end();) {
    Value::List batch;
    std::size_t bytes = 1000;  // For all but the entries.
    for (; next != entries.end() && batch.size() < max_entries_in_batch; ++next) {
      Value entry = to_value(mlflow::Entry{next->first, cut_to_characters(next->second, max_length)});
      bytes += to_json(entry).size() + 1;
      if (bytes > max_batch_bytes) break;
      batch.push_back(std::move(entry));
    }
    api_.post("runs/log-batch", {{"run_id", *id_}, {kind, std::move(batch)}});
  }
}

void MLFlowRun::log_points(std::span<const MLFlowPoint> points) {
  // With keys of at most 250 characters of 3 bytes, a full batch stays within `max_batch_bytes`.
  Value::List batch;
  for (const MLFlowPoint& point : points) {
    if (!has(point)) batch.push_back(to_value(point));
  }
  if (!batch.empty()) api_.post("runs/log-batch", {{"run_id", *id_}, {"metrics", std::move(batch)}});
}

bool MLFlowRun::has(const MLFlowPoint& point) {
  const auto found = histories_.find(point.key);
  if (found == histories_.end() || point.step > found->second.last_step) return false;
  History& history = found->second;
  if (!history.fetched) {
    const std::string query = text("metrics/get-history?run_id={}&metric_key={}&max_results=25000", url_encoded(*id_),
                                   url_encoded(point.key));
    std::string page;
    do {
      const mlflow::Reply reply = parsed(api_.get(page.empty() ? query : query + "&page_token=" + url_encoded(page)));
      for (const MLFlowPoint& old : reply.metrics) {
        if (old.step >= point.step) history.points.emplace(old.step, comparable(old.value));
      }
      page = reply.next_page_token;
    } while (!page.empty());
    history.fetched = true;
  }
  return history.points.contains({point.step, comparable(point.value)});
}

void MLFlowRun::set_status(std::string_view status) {
  api_.post("runs/update", {{"run_id", *id_},
                            {"status", std::string(status)},
                            {"end_time", status == "RUNNING" ? Value() : Value(mlflow_time())}});
}

}  // namespace fulgur::detail
