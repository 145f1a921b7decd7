#include "launch/signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace fulgur::detail {
namespace {

constexpr std::array handled{SIGTERM, SIGINT, SIGUSR1};

std::atomic<int> first_signal;
std::atomic<int> interrupts;

// Trainers on several threads share the process's one set of handlers.
std::mutex installation;
int scopes = 0;
std::array<struct sigaction, handled.size()> earlier_actions;

void note(int signal) {
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  if (signal == SIGINT && ++interrupts > 1) {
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
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < handled.size(); ++i) ::sigaction(handled[i], &action, &earlier_actions[i]);
}

SignalScope::~SignalScope() {
  const std::scoped_lock lock(installation);
  if (--scopes > 0) return;
  for (std::size_t i = 0; i < handled.size(); ++i) ::sigaction(handled[i], &earlier_actions[i], nullptr);
}

int SignalScope::received() { return first_signal; }

std::string_view signal_name(int signal) {
  if (signal == SIGTERM) return "SIGTERM";
  return signal == SIGINT ? "SIGINT" : "SIGUSR1";
}

}  // namespace fulgur::detail
