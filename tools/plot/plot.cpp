#include "plot/plot.h"

#include <algorithm>
#include <iostream>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "plot/follow.h"
#include "plot/html.h"
#include "plot/terminal.h"

namespace fulgur::tool {
namespace {

constexpr std::string_view help = R"(
Draws the metrics of runs in the terminal, and compares their hyperparameters. A RUN is a run's folder, its metrics.csv,
or a folder with runs at any depth. A KEY may have the wildcards *, ? and [...]; put it in quotes then.

  --best KEY=min|max  Say whether this metric is better lower or higher; may be repeated. By default, a callback that
                      monitors it tells, or else a word in it, such as "loss" or "acc".
  --follow            Keep drawing running jobs, with their progress and devices, until Ctrl-C.
  --log               Use a logarithmic scale for the metrics that are positive throughout.
  --metric KEY        Draw only this metric; may be repeated.
  --output FILE.html  Write a page that needs no other files instead.
  --sort KEY          Order the runs by their best value of this metric.
)";

struct Arguments {
  bool help = false;
  bool follow = false;
  Choice choice{};
  std::filesystem::path output{};
  std::vector<std::filesystem::path> runs{};
};

BestRule best_rule(std::string_view rule) {
  const bool is_min = rule.ends_with("=min");
  detail::require((is_min || rule.ends_with("=max")) && rule.size() > 4, "--best needs KEY=min or KEY=max.");
  return {.pattern = std::string(rule.substr(0, rule.size() - 4)), .best = is_min ? Best::Min : Best::Max};
}

Arguments parse(std::span<const std::string_view> words) {
  Arguments parsed;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const std::string_view name = word.substr(0, word.find('='));
    const auto value = [&] {
      if (name != word) return word.substr(name.size() + 1);
      ++i;
      return i < words.size() && !words[i].starts_with("--") ? words[i] : "";
    };
    if (!word.starts_with('-')) {
      parsed.runs.emplace_back(word);
    } else if (word == "--help" || word == "-h") {
      return {.help = true};
    } else if (name == "--best") {
      parsed.choice.best.push_back(best_rule(value()));
    } else if (word == "--follow") {
      parsed.follow = true;
    } else if (word == "--log") {
      parsed.choice.log_scale = true;
    } else if (name == "--metric") {
      detail::require(!parsed.choice.metrics.emplace_back(value()).empty(), "--metric needs a key.");
    } else if (name == "--output") {
      parsed.output = value();
      // Otherwise `--output runs/*/metrics.csv` would overwrite the first of them.
      detail::require(parsed.output.extension() == ".html" || parsed.output.extension() == ".htm",
                      "--output needs the name of a file that ends in .html.");
    } else if (name == "--sort") {
      parsed.choice.sort = value();
      detail::require(!parsed.choice.sort.empty(), "--sort needs a key.");
    } else {
      const std::vector<std::string> known{"--best", "--follow", "--help", "--log", "--metric", "--output", "--sort"};
      detail::fail("there is no option {:?}.{}", word, detail::did_you_mean(name, known));
    }
  }
  detail::require(!parsed.runs.empty(), "name at least one run.");
  detail::require(!parsed.follow || parsed.output.empty(), "--follow draws in the terminal. Leave it or --output out.");
  return parsed;
}

void warn_of(const std::vector<std::string>& messages) {
  for (const std::string& message : messages) detail::warn("{}", shown(message));
}

void fail_at_first(const std::vector<std::string>& problems) {
  if (!problems.empty()) throw Error(shown(problems.front()));
}

void draw_once(const Arguments& arguments) {
  RunReader reader(arguments.runs, OpenLine::ReadIfWhole);
  reader.update();
  fail_at_first(reader.missing());
  fail_at_first(reader.problems());
  warn_of(reader.notes());
  const Report report = report_on(reader.runs(), arguments.choice);
  fail_at_first(report.problems);
  if (arguments.output.empty()) return write_output(terminal_report(report, style_of_standard_output()));
  detail::make_folder(std::filesystem::absolute(detail::local_path(arguments.output, "reports")).parent_path());
  detail::replace_file(arguments.output, [&](detail::OutputFile& file) { file.write(html_report(report)); });
  detail::inform("wrote {:?}.", arguments.output.string());
}

/// The screen of `follow` is gone afterwards, so a report takes its place.
void draw_until_interrupted(const Arguments& arguments) {
  RunReader reader(arguments.runs, OpenLine::WaitForItsEnd);
  Choice choice = arguments.choice;
  choice.has_device_keys = false;  // They have a line of their own.
  follow(reader, choice);
  reader.update();
  warn_of(reader.missing());
  warn_of(reader.problems());
  write_output(terminal_report(report_on(reader.runs(), choice), style_of_standard_output()));
}

}  // namespace

int plot(std::span<const std::string_view> arguments) {
  Arguments parsed;
  try {
    parsed = parse(arguments);
  } catch (const Error& error) {
    std::cerr << "fulgur plot: " << error.what() << "\nUsage: " << plot_usage << '\n';
    return 2;
  }
  if (parsed.help) {
    std::cout << "Usage: " << plot_usage << '\n' << help;
    return 0;
  }
  if (parsed.follow) {
    draw_until_interrupted(parsed);
  } else {
    draw_once(parsed);
  }
  return 0;
}

}  // namespace fulgur::tool
