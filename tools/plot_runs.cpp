#include "plot_runs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "config/yaml_reader.h"
#include "loggers/csv.h"
#include "loggers/event_file.h"
#include "loggers/keys.h"
#include "loggers/summaries.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::require;
using Curves = decltype(LoggedRun::curves);

bool is_run(const fs::path& folder) {
  return fs::exists(folder / "metrics.csv") || !detail::event_files(folder).empty();
}

/// The runs that `path` stands for: folders, or itself if it is a file.
std::vector<fs::path> runs_at(const fs::path& path) {
  require(fs::exists(detail::local_path(path, "logs")),
          "there is no {:?}. Name a run's folder, such as fulgur_logs/version_0.", path.string());
  if (!fs::is_directory(path) || is_run(path)) return {path};
  std::vector<fs::path> runs;
  for (const auto& entry : fs::directory_iterator(path)) {
    if (is_run(entry.path())) runs.push_back(entry.path());
  }
  require(!runs.empty(),
          "neither {:?} nor a folder in it has a metrics.csv or an event file. Name a run's folder, such as "
          "fulgur_logs/version_0.",
          path.string());
  std::ranges::sort(runs, [](const fs::path& a, const fs::path& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return runs;
}

double number_in(std::string_view cell, const fs::path& file, std::size_t row, std::string_view column) {
  const auto number = detail::parse_number<double>(cell);
  require(number && (column != "step" || std::abs(*number) <= 0x1p63),
          "row {} of {:?} has {:?} under {:?}. Put a number there, with a decimal point if it needs one.", row,
          file.string(), cell.substr(0, 100), column);
  return *number;
}

Curves read_csv(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  require(in.is_open(), "can't read {:?}. Check its permissions.", file.string());
  std::vector<std::string> keys = detail::read_header(in);
  if (keys.empty()) return {};
  for (std::string& key : keys) key = std::string(detail::trim(key));
  require(std::ranges::count(keys, "step") == 1,
          "the first line of {:?} is not a comma-separated header with a \"step\" column. Name a file that "
          "CSVLogger wrote.",
          file.string());
  const std::size_t step_column = std::ranges::find(keys, "step") - keys.begin();
  std::ranges::transform(keys, keys.begin(), detail::key_of_column);

  Curves curves;
  std::size_t row = 2;
  for (auto cells = detail::read_record(in); !cells.empty(); cells = detail::read_record(in), ++row) {
    for (std::string& cell : cells) cell = std::string(detail::trim(cell));
    // A run that is under way may be in the middle of its last row.
    if (std::ranges::all_of(cells, &std::string::empty) || (in.eof() && cells.size() < keys.size())) continue;
    require(cells.size() <= keys.size(), "row {} of {:?} has more cells than the header. Correct or remove it.", row,
            file.string());
    cells.resize(keys.size());
    const double step = number_in(cells[step_column], file, row, "step");
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (i != step_column && !cells[i].empty())
        curves[keys[i]].push_back({step, number_in(cells[i], file, row, keys[i])});
    }
  }
  return curves;
}

Curves read_events(const fs::path& folder) {
  Curves curves;
  for (const fs::path& file : detail::event_files(folder)) {
    const bool is_whole = detail::read_summaries(file, [&](std::string_view summary, std::int64_t step) {
      for (const auto& [key, value] : detail::scalars_in(summary))
        curves[key].push_back({static_cast<double>(step), value});
    });
    if (!is_whole) detail::warn("{:?} is damaged, and is drawn only up to the damage.", file.string());
  }
  return curves;
}

Value::Dict read_hparams(const fs::path& file) try {
  if (!fs::exists(file)) return {};
  const Value hparams = detail::read_yaml_file(file).value;
  if (hparams.is_null()) return {};
  require(hparams.get_if<Value::Dict>() != nullptr, "{:?} is not a dict of names and values.", file.string());
  return detail::flattened(*hparams.get_if<Value::Dict>());
} catch (const Error& error) {
  detail::warn("a run is drawn without its hyperparameters. {}", error.what());
  return {};
}

/// One spelling for each run. A folder stands for its `metrics.csv`.
fs::path normal(const fs::path& run) {
  const fs::path whole = fs::absolute(run).lexically_normal();
  return !whole.has_filename() || whole.filename() == "metrics.csv" ? whole.parent_path() : whole;
}

fs::path common_parent(std::span<const fs::path> places) {
  fs::path parent = places.front().parent_path();
  for (const fs::path& place : places) {
    while (parent.has_relative_path() && !detail::is_within(place.parent_path(), parent)) parent = parent.parent_path();
  }
  return parent;
}

}  // namespace

std::vector<LoggedRun> read_runs(std::span<const fs::path> paths) {
  std::vector<fs::path> places;
  std::vector<LoggedRun> runs;
  for (const fs::path& path : paths) {
    for (const fs::path& run : runs_at(path)) {
      if (std::ranges::count(places, normal(run)) > 0) continue;
      places.push_back(normal(run));
      const bool is_folder = fs::is_directory(run);
      const fs::path csv = is_folder ? run / "metrics.csv" : run;
      runs.push_back({.curves = fs::exists(csv) ? read_csv(csv) : read_events(run),
                      .hparams = read_hparams(csv.parent_path() / "hparams.yaml")});
    }
  }
  const fs::path parent = common_parent(places);
  for (std::size_t i = 0; i < runs.size(); ++i) runs[i].name = places[i].lexically_relative(parent);
  return runs;
}

}  // namespace fulgur::tool
