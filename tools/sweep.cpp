#include "sweep.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <limits>
#include <ranges>
#include <set>
#include <thread>

#include <fulgur/launch/interrupted.h>

#include "base/clock.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "config/command_line.h"
#include "ending.h"
#include "launch/followers.h"
#include "launch/processes.h"
#include "launch/signals.h"
#include "loggers/run_folder.h"
#include "plot/report.h"
#include "plot/terminal.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "sweep_plan.h"
#include "sweep_record.h"
#include "train.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::text;

constexpr std::string_view help = R"(Try two learning rates with two networks, and rank the four runs:

  fulgur sweep --data.train loans.csv --data.target outcome --data.val 0.2 \
    --vary optimizer.lr '[0.01, 0.001]' --vary model.mlp '[[32], [64, 64]]'

Usage: fulgur sweep [--OPTION VALUE]... --vary OPTION VALUES [--vary OPTION VALUES]... [--sort KEY]

Each combination is a run of `fulgur fit`, whose options this takes. All have the same seed, and so the same split.
After a stop or a kill, the same command goes on where it was.

  --vary OPTION VALUES  An option of fit, without its dashes, and a list of its values
  --sort KEY            Rank by this metric, such as val_accuracy, rather than by val_loss
)";

/// What has become of a planned run.
struct Outcome {
  const PlannedRun* run = nullptr;
  /// Empty if it has not started training.
  fs::path folder{};
  SweepRecord record{};
  /// How its process has ended, if that was before the end of the fit.
  std::string failure{};
};

/// A finished run if there is one, and otherwise the latest attempt.
Outcome find_outcome(const PlannedRun& run) {
  Outcome found{.run = &run};
  const auto merit = [](const Outcome& one) {
    return std::pair(one.record.is_finished, fs::last_write_time(one.folder / SweepRecord::file_name));
  };
  for (const fs::path& folder : detail::run_folders(run.versions, std::nullopt)) {
    const Outcome other{&run, folder, SweepRecord::read(folder).value_or(SweepRecord())};
    if (other.record.key == run.key && (found.folder.empty() || merit(other) > merit(found))) found = other;
  }
  return found;
}

bool can_go_on(const fs::path& folder) try {
  const detail::TrainerState no_trainer{.options = {.default_root_dir = folder}};
  const detail::CheckpointFinder::Query query{.to_resume = true, .contents = detail::Contents::WithoutTensors};
  return detail::Search(no_trainer, folder, query).run().has_value();
} catch (const Error&) {
  return false;  // Its checkpoints are damaged, or have turned NaN.
}

/// The next attempt repeats all that this one has logged, so only a folder with weights is worth keeping.
void give_up(const fs::path& folder) {
  const std::vector<fs::path> files = detail::storage_of(folder).list(folder, 8);
  const bool has_weights = std::ranges::count(files, ".ckpt", &fs::path::extension) > 0;
  fs::remove_all(has_weights ? folder / SweepRecord::file_name : folder);
}

void stop_if_signalled() {
  const int signal = detail::SignalScope::received();
  if (signal == 0) return;
  throw Interrupted(text("{} stopped the sweep. To go on, give the same command again.", detail::signal_name(signal)),
                    signal, {});
}

/// Returns its status. It is told of a signal, so that it saves a checkpoint.
int wait_for(int process) {
  int status = 0;
  double quiet_at = detail::now();
  for (bool is_told = false; ::waitpid(process, &status, WNOHANG) == 0;) {
    const int signal = detail::SignalScope::received();
    if (signal == 0) quiet_at = detail::now();
    // A Ctrl-C has reached it too, and a second SIGINT would end it at once. So it gets some time, and then SIGTERM.
    const bool is_due = signal == SIGINT ? detail::now() > quiet_at + 2 : signal != 0;
    if (is_due && !std::exchange(is_told, true)) ::kill(process, signal == SIGINT ? SIGTERM : signal);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return status;
}

/// A process of its own takes a crash or a lack of memory with it, and starts its own ranks.
Outcome carry_out(const PlannedRun& run, const std::string& title) {
  Outcome earlier = find_outcome(run);
  detail::inform("{}{}", title, earlier.record.is_finished ? " has finished before." : "");
  if (earlier.record.is_finished) return earlier;
  std::vector<std::string> words = run.arguments;
  words.insert(words.begin(), "fulgur");
  if (!earlier.folder.empty() && can_go_on(earlier.folder)) {
    words.push_back("--ckpt_path=" + earlier.folder.string());
  } else if (!earlier.folder.empty()) {
    give_up(earlier.folder);
  }
  const detail::SignalScope signals;
  const int status = wait_for(detail::run_again(std::move(words), text("{}={}", sweep_variable, run.key)));
  stop_if_signalled();
  Outcome outcome = find_outcome(run);
  if (!outcome.record.is_finished) outcome.failure = "failed: it " + detail::how_it_ended(status);
  return outcome;
}

class Ranking {
 public:
  /// Without a `key`, it is the one by which the runs rank their checkpoints.
  Ranking(std::vector<Outcome> outcomes, const std::optional<std::string>& key) : outcomes_(std::move(outcomes)) {
    const auto first = std::ranges::find_if(outcomes_, has_result);
    if (first == outcomes_.end()) return;
    std::set<std::string> logged;
    for (const Outcome& outcome : outcomes_)
      std::ranges::copy(std::views::keys(outcome.record.scores), std::inserter(logged, logged.end()));
    const SweepRecord example = first->record;
    keys_ = {key && logged.contains(*key) ? *key : example.monitor};
    if (key && *key != keys_.front())
      detail::warn("no run has logged {:?}, so they are ranked by {}.", *key, example.monitor);
    // Those with a slash are the values for each class.
    std::ranges::copy_if(logged, std::back_inserter(keys_), [&](const std::string& other) {
      return other != keys_.front() && other.find('/') == std::string::npos;
    });
    // The monitor decides among equals.
    sort_by(example.monitor, example.is_better_higher);
    if (keys_.front() != example.monitor) sort_by(keys_.front(), best_for(keys_.front(), {}, {}) == Best::Max);
  }

  /// Null if no run has a result.
  const Outcome* best() const { return keys_.empty() ? nullptr : &outcomes_.front(); }

  std::string table(const std::vector<std::string>& options) const {
    Table rows{{"Rank"}};
    for (const auto& part : {options, keys_, {"Epochs", "Run"}}) std::ranges::copy(part, std::back_inserter(rows[0]));
    for (const Outcome& outcome : outcomes_) {
      std::vector<std::string> row{has_result(outcome) ? std::to_string(rows.size()) : "-"};
      std::ranges::copy(outcome.run->values, std::back_inserter(row));
      for (const std::string& key : keys_) row.push_back(has_result(outcome) ? rounded(score_of(outcome, key)) : "-");
      row.push_back(outcome.record.is_finished ? std::to_string(outcome.record.epochs) : "-");
      row.push_back(folder_and_fate(outcome));
      rows.push_back(std::move(row));
    }
    return detail::table(rows, std::string(rows[0].size() - 1, '>') + '<');
  }

 private:
  void sort_by(const std::string& key, bool is_better_higher) {
    std::ranges::stable_sort(outcomes_, {}, [&](const Outcome& outcome) {
      const double value = score_of(outcome, key);
      if (!has_result(outcome) || std::isnan(value)) return std::numeric_limits<double>::infinity();
      return is_better_higher ? -value : value;
    });
  }

  static bool has_result(const Outcome& outcome) {
    return outcome.record.is_finished && !outcome.record.has_turned_nan && !outcome.record.scores.empty();
  }

  static double score_of(const Outcome& outcome, const std::string& key) {
    const Scalars& scores = outcome.record.scores;
    return scores.contains(key) ? scores.at(key) : std::numeric_limits<double>::quiet_NaN();
  }

  static std::string folder_and_fate(const Outcome& outcome) {
    std::string folder = outcome.folder.empty() ? "" : short_name(outcome.folder) + ' ';
    if (has_result(outcome)) return folder;
    if (!outcome.failure.empty()) return folder + outcome.failure;
    return folder + (outcome.record.has_turned_nan ? "failed: it turned NaN" : "failed: it had no finite value");
  }

  std::vector<Outcome> outcomes_;
  /// The first ranks them.
  std::vector<std::string> keys_;
};

bool changes_the_loss(const std::string& option) {
  return option == "model.loss" || option == "model.label_smoothing" || option.starts_with("model.class_weight");
}

void run_sweep(std::vector<std::string> arguments, const detail::Schema& schema) {
  const std::optional<std::string> sort = detail::take_flag(arguments, "--sort");
  const SweepPlan plan = detail::blaming_config([&] {
    detail::require(sort != "", "--sort has no value. Write --sort val_accuracy.");
    SweepPlan made = plan_sweep(arguments, schema);
    const auto other_loss = std::ranges::find_if(made.options, changes_the_loss);
    if (!sort && other_loss != made.options.end()) {
      detail::fail(
          "each value of --vary {} gives val_loss another meaning. Say what to rank by, as in --sort val_accuracy.",
          *other_loss);
    }
    return made;
  });
  std::vector<Outcome> outcomes;
  for (const PlannedRun& run : plan.runs) {
    const fs::path own = run.versions / (".sweep_" + run.key);
    const std::shared_ptr<void> lock = detail::storage_of(own).lock(own, detail::Sharing::Exclusive);
    detail::require(lock != nullptr, "another sweep is running {} in {:?}. Wait until it has ended.",
                    plan.flags_of(run), short_name(run.versions));
    const std::string title = text("run {} of {}: {}", outcomes.size() + 1, plan.runs.size(), plan.flags_of(run));
    outcomes.push_back(carry_out(run, title));
  }
  const Ranking ranking(std::move(outcomes), sort);
  write_output('\n' + ranking.table(plan.options));
  detail::require(ranking.best() != nullptr, "no run of the sweep has a result. Their messages above say why.");
  detail::inform("the best run is {:?}, with {}.", short_name(ranking.best()->folder),
                 plan.flags_of(*ranking.best()->run));
}

}  // namespace

int sweep(std::vector<std::string> arguments) {
  return detail::run_as_command("fulgur", training_program(), {}, [&](const detail::Schema& schema) {
    if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) return write_output(help);
    run_sweep(std::move(arguments), schema);
  });
}

}  // namespace fulgur::tool
