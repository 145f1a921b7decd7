#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include <fulgur/loggers/mlflow_logger.h>

#include "loggers/mlflow_api.h"

namespace fulgur::detail {

/// One value of a metric, with the fields of MLflow's API.
struct MLFlowPoint {
  std::string key{};
  std::int64_t step = 0;
  /// Milliseconds since 1970.
  std::int64_t timestamp = 0;
  /// A number, or text for what JSON lacks.
  Value value{};
};

std::int64_t mlflow_time();
Value mlflow_number(double number);

/// Params or tags, by legal name.
using MLFlowEntries = std::map<std::string, std::string>;

/// A run on a server. Its methods wait for the answer, throw `MLFlowFailure`, and can be called again after that
/// without doing anything twice.
class MLFlowRun {
 public:
  static constexpr std::size_t max_points_in_batch = 1000;

  /// `token` becomes a tag by which the run is found again. Unlike its ID, that is known before the server answers.
  MLFlowRun(MLFlowApi& api, MLFlowLoggerOptions options, std::string token);

  /// Finds or creates the run, and learns what it has. Call it first, and after each failure. Returns the ID.
  std::string open();

  void set_tags(const MLFlowEntries& tags);

  /// Warns of those that the run has with another value, since MLflow lets no param change.
  void log_params(const MLFlowEntries& params);

  /// Leaves out the points that the run had, with the same step and value, when it was opened.
  void log_points(std::span<const MLFlowPoint> points);

  void set_status(std::string_view status);

 private:
  /// What the run had of one metric when it was opened. The points are fetched only if there may be an overlap.
  struct History {
    std::int64_t last_step = 0;
    bool fetched = false;
    std::set<std::pair<std::int64_t, std::string>> points{};
  };

  std::string experiment_id();
  Value find_or_create();
  void log_entries(const std::string& kind, const MLFlowEntries& entries, std::size_t max_length);
  bool has(const MLFlowPoint& point);

  MLFlowApi& api_;
  MLFlowLoggerOptions options_;
  std::string token_;
  std::optional<std::string> id_;
  MLFlowEntries params_;
  std::set<std::string> reported_changes_;
  std::map<std::string, History> histories_;
};

}  // namespace fulgur::detail
