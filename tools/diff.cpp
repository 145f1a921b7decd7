#include "diff.h"

#include <algorithm>
#include <cstring>
#include <set>

#include <ATen/ATen.h>

#include <fulgur/state/files.h>

#include "base/location.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "checkpoint/checkpoint.h"
#include "config/json.h"
#include "config/yaml_reader.h"
#include "diff_audits.h"
#include "plot/runs.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::text;
using Leaves = std::map<std::string, State>;

void add_leaves(const State& state, const std::string& path, Leaves& leaves) {
  const auto within = [&](const std::string& name) { return path.empty() ? name : path + '/' + name; };
  if (const auto* entries = state.get_if<State::Dict>()) {
    for (const auto& [key, value] : *entries) add_leaves(value, within(detail::key_text(key)), leaves);
  } else if (state.get_if<State::List>() || state.get_if<State::Tuple>()) {
    for (std::size_t i = 0; i < state.items().size(); ++i)
      add_leaves(state.items()[i], within(std::to_string(i)), leaves);
  } else {
    leaves[path] = state;
  }
}

std::string shown(const State& leaf) {
  if (leaf.get_if<State::Opaque>() || leaf.get_if<State::Bytes>()) return detail::kind_of(leaf);
  return detail::to_json(leaf.as<Value>());
}

/// Empty if they have the same bits.
std::string difference(const State& a, const State& b) {
  if (!a.get_if<at::Tensor>() && !b.get_if<at::Tensor>())
    return shown(a) == shown(b) ? "" : text("{} against {}", shown(a), shown(b));
  if (!a.get_if<at::Tensor>() || !b.get_if<at::Tensor>())
    return text("{} against {}", detail::kind_of(a), detail::kind_of(b));
  const at::Tensor left = a.as<at::Tensor>().to_dense().contiguous();
  const at::Tensor right = b.as<at::Tensor>().to_dense().contiguous();
  if (left.sizes() != right.sizes() || left.dtype() != right.dtype()) return "another shape or type";
  if (left.numel() == 0 || std::memcmp(left.const_data_ptr(), right.const_data_ptr(), left.nbytes()) == 0) return "";
  return text("by up to {:.3g}",
              (left.to(at::kComplexDouble) - right.to(at::kComplexDouble)).abs().max().item<double>());
}

/// A titled list of what differs; empty if nothing does.
std::string differences(std::string_view title, const State& a, const State& b) {
  Leaves left;
  Leaves right;
  add_leaves(a, "", left);
  add_leaves(b, "", right);
  std::vector<std::string> lines;
  for (const auto& [path, leaf] : left) {
    const auto other = right.extract(path);
    if (const std::string how = other ? difference(leaf, other.mapped()) : "only in A"; !how.empty()) {
      lines.push_back(detail::printable(text("{}: {}", path, how)));
    }
  }
  for (const auto& [path, leaf] : right) lines.push_back(detail::printable(path) + ": only in B");
  if (lines.empty()) return "";
  constexpr std::size_t most = 12;
  if (const std::size_t count = lines.size(); count > most) {
    lines.resize(most);
    lines.push_back(text("and {} more", count - most));
  }
  return text("Differences in {}:\n  {}\n", title, detail::join(lines, "\n  "));
}

State entry(const State& state, std::string_view path) {
  const State* found = &state;
  for (const std::string_view key : detail::split(path, '/')) found = found ? found->find(key) : nullptr;
  return found ? *found : State();
}

// Two checkpoints of the same bits still differ in their times and paths.
Comparison diff_files(const fs::path& path_a, const fs::path& path_b) {
  const State a = load_file(path_a);
  const State b = load_file(path_b);
  const auto part = [&](std::string_view title, std::string_view path) {
    return differences(title, entry(a, path), entry(b, path));
  };
  if (!a.find("state_dict") || !b.find("state_dict")) {
    const std::string found = differences("the files", a, b);
    return {found.empty(), found.empty() ? "The files are identical.\n" : found};
  }
  const std::string found = part("the weights", "state_dict") + part("the optimizers", "optimizer_states") +
                            part("the schedulers", "lr_schedulers") + part("the gradient scaler", "MixedPrecision");
  const std::string step_a = shown(entry(a, "global_step"));
  const std::string step_b = shown(entry(b, "global_step"));
  const bool identical = found.empty() && step_a == step_b;
  std::string verdict = text("The checkpoints {} at step {}.\n", identical ? "are identical" : "differ", step_a);
  if (step_a != step_b) verdict = text("A is of step {}, and B of step {}.\n", step_a, step_b);
  return {identical, verdict + found + part("hyperparameters", "hyper_parameters") +
                         part("the environment", "fulgur/training/environment")};
}

std::optional<fs::path> newest_checkpoint(const fs::path& run) {
  std::map<std::int64_t, fs::path> by_time;
  for (const auto& file : fs::recursive_directory_iterator(run)) {
    if (file.path().extension() == ".ckpt")
      by_time[detail::Checkpoint::read(file, detail::Contents::WithoutTensors).saved_at()] = file;
  }
  return by_time.empty() ? std::nullopt : std::optional(by_time.rbegin()->second);
}

/// Of the keys that both have, except for those that measure the machine.
Comparison diff_curves(const LoggedRun& a, const LoggedRun& b) {
  std::optional<std::pair<double, std::string>> first;
  bool overlap = false;
  for (const auto& [key, curve] : a.curves) {
    const bool is_measured =
        key.starts_with("DeviceStatsMonitor.") || key.ends_with("_per_sec") || key.find("gpu_") != std::string::npos;
    if (is_measured || !b.curves.contains(key)) continue;
    std::map<double, std::set<std::string>> theirs;
    for (const Point& point : b.curves.at(key)) theirs[point.step].insert(text("{}", point.value));
    for (const Point& point : curve) {
      overlap = overlap || (key != "epoch" && theirs.contains(point.step));
      const bool differs = theirs.contains(point.step) && !theirs[point.step].contains(text("{}", point.value));
      if (differs && (!first || point.step < first->first)) first = {point.step, key};
    }
  }
  if (!overlap) return {false, "The runs have no logged value in common.\n"};
  if (!first) return {true, "The logged values agree.\n"};
  return {false, text("The logged values first differ at step {}, in {:?}.\n", first->first, first->second)};
}

Comparison diff_without_audits(const fs::path& a, const fs::path& b) {
  const auto one_run = [](const fs::path& folder) {
    RunReader reader({folder}, OpenLine::ReadIfWhole);
    reader.update();
    const Runs runs = reader.runs();
    detail::require(reader.problems().empty(), "{}", detail::join(reader.problems(), " "));
    detail::require(runs.size() == 1, "{:?} holds {} runs. Name the folder of one, such as version_0.", folder.string(),
                    runs.size());
    return *runs.front();
  };
  Comparison result = diff_curves(one_run(a), one_run(b));
  const auto last_a = newest_checkpoint(a);
  const auto last_b = newest_checkpoint(b);
  if (last_a && last_b) {
    const Comparison files = diff_files(*last_a, *last_b);
    result = {result.identical && files.identical, result.report + files.report.substr(0, files.report.find('\n') + 1)};
  }
  if (!result.identical) result.report += "To find the first step and its cause, run both again with audit = true.\n";
  return result;
}

State yaml_in(const fs::path& run, std::string_view name) {
  return fs::exists(run / name) ? State(detail::read_yaml_file(run / name).value) : State::Dict();
}

}  // namespace

Comparison diff(const fs::path& a, const fs::path& b) {
  for (const fs::path& path : {a, b})
    detail::require(detail::storage_of(path).exists(path), "{:?} doesn't exist. Check the path.", path.string());
  const auto is_run = [](const fs::path& path) {
    return !detail::is_url(path) && fs::is_directory(path) && !detail::is_checkpoint_folder(path);
  };
  detail::require(is_run(a) == is_run(b),
                  "can't compare a folder with a file. Name two run folders, or two checkpoints.");
  if (!is_run(a)) return diff_files(a, b);
  const std::optional<AuditLog> audit_a = AuditLog::read(a);
  const std::optional<AuditLog> audit_b = AuditLog::read(b);
  Comparison result = audit_a && audit_b ? diff_audits(*audit_a, *audit_b) : diff_without_audits(a, b);
  for (const char* name : {"config.yaml", "hparams.yaml", "environment.yaml"}) {
    result.report += differences(name, yaml_in(a, name), yaml_in(b, name));
  }
  return result;
}

}  // namespace fulgur::tool
