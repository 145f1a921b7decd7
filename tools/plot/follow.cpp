#include "plot/follow.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <poll.h>
#include <unistd.h>
#include <utility>

#include "base/messages.h"
#include "base/scope.h"
#include "base/terminal.h"
#include "plot/screen.h"

namespace fulgur::tool {
namespace {

using Clock = std::chrono::steady_clock;

// The terminal's second screen, without a cursor and without wrapping, and the way back.
constexpr std::string_view enter_screen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view leave_screen = "\x1b[?7h\x1b[?25h\x1b[?1049l";

std::atomic<bool> asked_to_end = false;
std::atomic<bool> asked_to_suspend = false;

void note_signal(int number) { (number == SIGTSTP ? asked_to_suspend : asked_to_end) = true; }

void handle_signals(void (*handler)(int)) {
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) std::signal(number, handler);
}

/// Waits for a tenth of a second, or a signal. Returns whether to go on.
bool pause_briefly() {
  pollfd output{.fd = STDOUT_FILENO, .events = 0, .revents = 0};
  const bool is_closed = ::poll(&output, 1, 100) > 0;
  return !is_closed && !asked_to_end;
}

/// The runs as they were last read.
struct Watch {
  RunReader& reader;
  Choice choice;
  Report report{};
  Paces paces{};
  Clock::time_point due{};

  /// Reads the runs again if a second has passed, and returns whether they have changed.
  bool update() {
    if (Clock::now() < due) return false;
    const bool has_changed = reader.update();
    if (has_changed) {
      report = report_on(reader.runs(), choice);
      for (const LoggedRun* run : report.runs) paces[run->name].observe(*run);
    }
    due = Clock::now() + std::chrono::seconds(1);
    return has_changed;
  }

  std::vector<std::string> messages() const {
    std::vector<std::string> all = reader.problems();
    for (const std::string& cause : reader.missing()) all.push_back("Waiting: " + cause);
    if (!report.runs.empty()) {
      for (const std::string& cause : report.problems) all.push_back("Waiting: " + cause);
    }
    std::ranges::move(reader.notes(), std::back_inserter(all));
    return all;
  }
};

void redraw_until_the_end(Watch& watch) {
  write_output(enter_screen);
  const detail::AtExit restore([] { std::cout << leave_screen << std::flush; });
  std::vector<std::string> charts;
  std::vector<std::string> on_screen;
  TerminalStyle drawn_style;
  std::size_t drawn_room = 0;
  do {
    if (asked_to_suspend.exchange(false)) {
      write_output(leave_screen);
      std::raise(SIGSTOP);
      write_output(enter_screen);
      on_screen.clear();
    }
    const bool has_changed = watch.update();
    const TerminalStyle style = style_of_standard_output();
    std::vector<std::string> lines = status_lines(watch.report, watch.paces, watch.messages(), style, style.height);
    const std::size_t room = style.height - lines.size();
    if (has_changed || style != drawn_style || room != drawn_room) charts = chart_lines(watch.report, style, room);
    lines.insert(lines.end(), charts.begin(), charts.end());
    if (lines != on_screen || style != drawn_style) {
      // Each line is cleared as it is written, because clearing the whole screen would flicker.
      const std::string_view clear_below = lines.size() < style.height ? "\n\x1b[J" : "";
      write_output(detail::text("\x1b[H\x1b[K{}{}", detail::join(lines, "\n\x1b[K"), clear_below));
    }
    on_screen = std::move(lines);
    drawn_style = style;
    drawn_room = room;
  } while (pause_briefly());
}

void print_until_the_end(Watch& watch) {
  std::vector<std::string> said;
  std::map<std::string, std::chrono::system_clock::time_point> printed;
  do {
    if (asked_to_suspend.exchange(false)) std::raise(SIGSTOP);
    if (!watch.update()) continue;
    for (const std::string& message : watch.messages()) {
      if (std::ranges::count(said, message) == 0) detail::inform("{}", shown(message));
    }
    said = watch.messages();
    for (std::size_t i = 0; i < watch.report.runs.size(); ++i) {
      const LoggedRun& run = *watch.report.runs[i];
      if (std::exchange(printed[run.name], run.written) != run.written)
        write_output(log_line(watch.report, i, watch.paces.at(run.name)) + '\n');
    }
  } while (pause_briefly());
}

}  // namespace

void follow(RunReader& reader, const Choice& choice) {
  Watch watch{.reader = reader, .choice = choice};
  handle_signals(note_signal);
  const detail::AtExit restore([] { handle_signals(SIG_DFL); });
  if (detail::terminal_width(STDOUT_FILENO)) {
    redraw_until_the_end(watch);
  } else {
    print_until_the_end(watch);
  }
}

}  // namespace fulgur::tool
