#include "plot/runs.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/file.h"
#include "base/messages.h"
#include "loggers/event_file.h"
#include "loggers/keys.h"
#include "plot/python.h"
#include "plot/search.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;

/// Null if there is no such file, or it is empty.
Value read_dict(const fs::path& file) {
  if (!fs::exists(file)) return {};
  Value content = read_python_yaml(file);
  detail::require(content.is_null() || content.get_if<Value::Dict>() != nullptr,
                  "{:?} is not a dict of names and values.", file.string());
  return content;
}

/// One spelling for each run. A folder stands for its `metrics.csv`.
fs::path place_of(const fs::path& run) {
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

/// `name` in the folder of `run`, which is a folder or a file.
fs::path beside(const fs::path& run, const std::string& name) {
  std::error_code unreadable;
  return (fs::is_directory(run, unreadable) ? run : run.parent_path()) / name;
}

/// A resume with other options leaves `config.yaml` as it is, and writes `config.fit_1.yaml` and so on.
fs::path latest_config(const fs::path& run) {
  fs::path latest = beside(run, "config.yaml");
  for (int number = 1;; ++number) {
    const fs::path next = beside(run, detail::text("config.fit_{}.yaml", number));
    if (std::error_code unreadable; !fs::exists(next, unreadable)) return latest;
    latest = next;
  }
}

/// Without those that are among `hparams`, and those that only say where the run's files are.
Value::Dict settings_in(const Value& config, const Value::Dict& hparams) {
  Value::Dict settings = detail::flattened(*detail::as_hyperparameters(config).get_if<Value::Dict>());
  const auto is_logged = [&](const std::string& name) {
    return std::ranges::count(hparams, name, &Value::Dict::value_type::first) > 0;
  };
  std::erase_if(settings, [&](const auto& setting) {
    const std::string& name = setting.first;
    const bool is_of_a_module = name.starts_with("model/") || name.starts_with("data/");
    return is_logged(name) || (is_of_a_module && is_logged(name.substr(name.find('/') + 1))) || name == "ckpt_path" ||
           name == "trainer/default_root_dir" || name.starts_with("trainer/logger") || name.ends_with("/dirpath");
  });
  return settings;
}

}  // namespace

RunReader::RunReader(std::vector<fs::path> paths, OpenLine open_line)
    : paths_(std::move(paths)), open_line_(open_line) {}

bool RunReader::update() {
  bool has_changed = false;
  if (const auto start = std::chrono::steady_clock::now(); start >= next_search_) {
    has_changed = search();
    // A large tree is searched more rarely, so that searching takes a twentieth of the time at most.
    next_search_ = start + 20 * (std::chrono::steady_clock::now() - start);
  }
  for (Source* source : sources_) {
    has_changed |= read_curves(*source);
    has_changed |= read_settings(*source);
  }
  return has_changed;
}

bool RunReader::search() {
  const std::vector<std::string> was_missing = std::exchange(missing_, {});
  search_notes_.clear();
  const std::vector<Source*> were_found = std::exchange(sources_, {});

  std::set<fs::path> seen;
  std::vector<fs::path> places;
  for (const fs::path& path : paths_) {
    try {
      const Search found = find_runs(path);
      search_notes_.insert(search_notes_.end(), found.notes.begin(), found.notes.end());
      for (const fs::path& run : found.runs) {
        const fs::path place = place_of(run);
        if (!seen.insert(fs::is_directory(place) ? fs::canonical(place) : place).second) continue;
        places.push_back(place);
        sources_.push_back(&by_place_.try_emplace(place, Source{.path = run}).first->second);
      }
    } catch (const std::exception& error) {
      missing_.emplace_back(error.what());
    }
  }
  const fs::path parent = places.empty() ? "" : common_parent(places);
  for (std::size_t i = 0; i < places.size(); ++i) sources_[i]->run.name = places[i].lexically_relative(parent);
  if (sources_ == were_found) return missing_ != was_missing;
  std::erase_if(by_place_, [&](const auto& entry) { return std::ranges::count(sources_, &entry.second) == 0; });
  return true;
}

bool RunReader::read_curves(Source& source) const try {
  const fs::path csv = fs::is_directory(source.path) ? source.path / "metrics.csv" : source.path;
  const bool has_csv = fs::exists(csv);
  std::vector<FileStamp> files;
  for (const fs::path& file : has_csv ? std::vector{csv} : detail::event_files(source.path))
    files.push_back(FileStamp::of(file));
  if (files == source.curves.files) return false;

  source.curves = {.files = files};
  source.problem.clear();
  for (const FileStamp& file : files) source.run.written = std::max(source.run.written, file.written);
  // Each reader goes on from the curves that it left itself.
  if (has_csv) {
    source.events = {};
    source.curves.notes = source.csv.update(files.front(), open_line_, source.run.curves);
  } else {
    source.csv = {};
    source.curves.notes = source.events.update(files, source.run.curves);
  }
  return true;
} catch (const std::exception& error) {
  return std::exchange(source.problem, error.what()) != error.what();
}

bool RunReader::read_settings(Source& source) {
  const fs::path hparams = beside(source.path, "hparams.yaml");
  const fs::path config = latest_config(source.path);
  const std::vector files{FileStamp::of(hparams), FileStamp::of(config)};
  if (files == source.settings.files) return false;

  source.settings = {.files = files};
  const auto read = [&](const fs::path& file, std::string_view content) {
    try {
      return read_dict(file);
    } catch (const std::exception& error) {
      source.settings.notes.push_back(detail::text("a run is drawn without its {}. {}", content, error.what()));
      return Value();
    }
  };
  const Value values = read(hparams, "hyperparameters");
  source.run.hparams = values.is_null() ? Value::Dict{} : detail::flattened(*values.get_if<Value::Dict>());
  const Value sections = read(config, "config");
  source.run.settings = sections.is_null() ? std::nullopt : std::optional(settings_in(sections, source.run.hparams));
  source.run.trainer = sections.find("trainer") ? *sections.find("trainer") : Value();
  return true;
}

Runs RunReader::runs() const {
  Runs runs;
  for (const Source* source : sources_) runs.push_back(&source->run);
  return runs;
}

std::vector<std::string> RunReader::problems() const {
  std::vector<std::string> problems;
  for (const Source* source : sources_) {
    if (!source->problem.empty()) problems.push_back(source->problem);
  }
  return problems;
}

std::vector<std::string> RunReader::notes() const {
  std::vector<std::string> notes = search_notes_;
  for (const Source* source : sources_) {
    for (const Reading* reading : {&source->curves, &source->settings})
      notes.insert(notes.end(), reading->notes.begin(), reading->notes.end());
  }
  return notes;
}

}  // namespace fulgur::tool
