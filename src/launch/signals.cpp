#include "launch/signals.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "port/port.h"

namespace fulgur::detail {
namespace {

constexpr std::array handled{SIGTERM, SIGINT, SIGUSR1, SIGHUP};

std::atomic<int> first_signal;
std::atomic<int> interrupts;
std::atomic<int> guests;

// Trainers on several threads share the process's one set of handlers.
std::mutex installation;
int scopes = 0;
std::array<struct sigaction, handled.size()> earlier_actions;

// Two plug-ins may each have a copy of this code, and end in any order. Their handlers form a list, which knows its own
// by a signal in their masks that nothing else would block. One that isn't first leaves it by calling the first with
// the signal 0.

struct Farewell {
  std::size_t index;
  void (*leaving)(int, siginfo_t*, void*);
  struct sigaction successor;
};

bool is_fulgurs(const struct sigaction& action) {
  const auto [mark, other] = port::spare_signals();
  return (action.sa_flags & SA_SIGINFO) != 0 && sigismember(&action.sa_mask, mark) == 1 &&
         sigismember(&action.sa_mask, other) == 0;
}

void unlink_from(struct sigaction& link, Farewell& farewell) {
  if (link.sa_sigaction == farewell.leaving) {
    link = farewell.successor;
  } else if (is_fulgurs(link)) {
    link.sa_sigaction(0, nullptr, &farewell);
  }
}

void note(int signal, siginfo_t* info, void* context) {
  if (auto* farewell = static_cast<Farewell*>(context); signal == 0)
    return unlink_from(earlier_actions[farewell->index], *farewell);
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  const struct sigaction& earlier = earlier_actions[std::ranges::find(handled, signal) - handled.begin()];
  if (is_fulgurs(earlier) || (guests > 0 && earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN)) {
    (earlier.sa_flags & SA_SIGINFO) != 0 ? earlier.sa_sigaction(signal, info, context) : earlier.sa_handler(signal);
  } else if (signal == SIGINT && ++interrupts > 1) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

SignalScope::SignalScope(bool is_guest) : is_guest_(is_guest) {
  const std::scoped_lock lock(installation);
  if (is_guest_) ++guests;
  if (scopes++ > 0) return;
  first_signal = interrupts = 0;
  struct sigaction action = {};
  action.sa_sigaction = note;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  sigaddset(&action.sa_mask, port::spare_signals().front());
  for (std::size_t i = 0; i < handled.size(); ++i) {
    ::sigaction(handled[i], nullptr, &earlier_actions[i]);
    // That is how nohup says that the run is to outlive its terminal.
    if (handled[i] != SIGHUP || earlier_actions[i].sa_handler != SIG_IGN) ::sigaction(handled[i], &action, nullptr);
  }
}

SignalScope::~SignalScope() {
  const std::scoped_lock lock(installation);
  if (is_guest_) --guests;
  if (--scopes > 0) return;
  // The program may have installed another between two steps, which stays.
  for (std::size_t i = 0; i < handled.size(); ++i) {
    struct sigaction present = {};
    ::sigaction(handled[i], nullptr, &present);
    Farewell farewell{i, note, earlier_actions[i]};
    unlink_from(present, farewell);
    ::sigaction(handled[i], &present, nullptr);
  }
}

int SignalScope::received() { return first_signal; }

std::string_view signal_name(int signal) {
  if (signal == SIGTERM) return "SIGTERM";
  if (signal == SIGHUP) return "SIGHUP";
  return signal == SIGINT ? "SIGINT" : "SIGUSR1";
}

}  // namespace fulgur::detail
