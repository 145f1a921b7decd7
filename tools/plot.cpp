#include "plot.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <unistd.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "plot_html.h"
#include "plot_terminal.h"

namespace fulgur::tool {
namespace {

constexpr std::string_view help = R"(
Draws the metrics of runs in the terminal, and compares their hyperparameters. A RUN is a run's folder, its metrics.csv,
or a folder of runs.

  --log               Use a logarithmic scale for the metrics that are positive throughout.
  --metric KEY        Draw only this metric; may be repeated.
  --output FILE.html  Write a page that needs no other files instead.
)";

struct Arguments {
  bool help = false;
  bool log = false;
  std::vector<std::string> metrics{};
  std::filesystem::path output{};
  std::vector<std::filesystem::path> runs{};
};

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
    } else if (word == "--log") {
      parsed.log = true;
    } else if (name == "--metric") {
      detail::require(!parsed.metrics.emplace_back(value()).empty(), "--metric needs a key.");
    } else if (name == "--output") {
      parsed.output = value();
      // Otherwise `--output runs/*/metrics.csv` would overwrite the first of them.
      detail::require(parsed.output.extension() == ".html" || parsed.output.extension() == ".htm",
                      "--output needs the name of a file that ends in .html.");
    } else {
      const std::vector<std::string> known{"--help", "--log", "--metric", "--output"};
      detail::fail("there is no option {:?}.{}", word, detail::did_you_mean(name, known));
    }
  }
  detail::require(!parsed.runs.empty(), "name at least one run.");
  return parsed;
}

TerminalStyle style_of_standard_output() {
  const auto width = detail::terminal_width(STDOUT_FILENO);
  const char* no_color = std::getenv("NO_COLOR");
  return {.color = width && (no_color == nullptr || *no_color == '\0'), .width = width.value_or(80)};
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
  const std::vector<LoggedRun> runs = read_runs(parsed.runs);
  const Report report = report_on(runs, parsed.metrics, parsed.log);
  if (parsed.output.empty()) {
    std::cout << terminal_report(report, style_of_standard_output()) << std::flush;
    detail::require(std::cout.good(), "Could not write to standard output. Check where it leads.");
  } else {
    detail::make_folder(std::filesystem::absolute(detail::local_path(parsed.output, "reports")).parent_path());
    detail::replace_file(parsed.output, [&](detail::OutputFile& file) { file.write(html_report(report)); });
    detail::inform("wrote {:?}.", parsed.output.string());
  }
  return 0;
}

}  // namespace fulgur::tool
