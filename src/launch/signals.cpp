#include "launch/signals.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace fulgur::detail {
namespace {

constexpr std::array handled{SIGTERM, SIGINT, SIGUSR1, SIGHUP};

std::atomic<int> first_signal;
std::atomic<int> interrupts;

// Trainers on several threads share the process's one set of handlers.
std::mutex installation;
int scopes = 0;
std::array<struct sigaction, handled.size()> earlier_actions;

void note(int signal, siginfo_t* info, void* context) {
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  const struct sigaction& earlier = earlier_actions[std::ranges::find(handled, signal) - handled.begin()];
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN && earlier.sa_sigaction != note) {
    (earlier.sa_flags & SA_SIGINFO) != 0 ? earlier.sa_sigaction(signal, info, context) : earlier.sa_handler(signal);
  } else if (signal == SIGINT && ++interrupts > 1) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

SignalScope::SignalScope() {
  const std::scoped_lock lock(installation);
  if (scopes++ > 0) return;
  first_signal = interrupts = 0;
  struct sigaction action = {};
  action.sa_sigaction = note;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  for (std::size_t i = 0; i < handled.size(); ++i) {
    ::sigaction(handled[i], nullptr, &earlier_actions[i]);
    // That is how nohup says that the run is to outlive its terminal.
    if (handled[i] != SIGHUP || earlier_actions[i].sa_handler != SIG_IGN) ::sigaction(handled[i], &action, nullptr);
  }
}

SignalScope::~SignalScope() {
  const std::scoped_lock lock(installation);
  if (--scopes > 0) return;
  // The program may have installed another between two steps, which stays.
  for (std::size_t i = 0; i < handled.size(); ++i) {
    struct sigaction present = {};
    ::sigaction(handled[i], nullptr, &present);
    if (present.sa_sigaction == note) ::sigaction(handled[i], &earlier_actions[i], nullptr);
  }
}

int SignalScope::received() { return first_signal; }

std::string_view signal_name(int signal) {
  if (signal == SIGTERM) return "SIGTERM";
  if (signal == SIGHUP) return "SIGHUP";
  return signal == SIGINT ? "SIGINT" : "SIGUSR1";
}

}  // namespace fulgur::detail
