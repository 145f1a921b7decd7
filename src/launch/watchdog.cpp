#include "launch/watchdog.h"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <unistd.h>
#include <vector>

#include "base/clock.h"
#include "base/messages.h"
#include "launch/signals.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto round_time = 200ms;
/// In seconds: for the real cause of a silence to turn up, for other nodes to read a verdict, and for the program to
/// unwind after one.
constexpr double time_to_explain = 1.5;
constexpr double time_to_read = 0.6;
constexpr double time_to_unwind = 4;
/// A process that was told to stop waits no longer than this for a link to come back.
constexpr double node_timeout_after_signal = 5;

}  // namespace

Watchdog::Watchdog(Placement placement, std::function<void()> on_verdict)
    : placement_(std::move(placement)), on_verdict_(std::move(on_verdict)) {
  // From now on a follower outlives its leader, to say what has happened. One that was stopped is woken for that.
  if (placement_.role == Placement::Role::Follower) port::signal_when_orphaned(SIGCONT);
  std::thread([this] { watch(); }).detach();
}

void Watchdog::connect(std::unique_ptr<KeyValueStore> store) {
  const std::scoped_lock lock(store_mutex_);
  store_ = std::move(store);
}

void Watchdog::watch_peer(std::string name, Lifeline lifeline) {
  const std::scoped_lock lock(mutex_);
  peers_.push_back({std::move(name), std::move(lifeline)});
}

void Watchdog::watch() {
  try {
    const std::scoped_lock lock(followers_mutex_);
    if (placement_.role == Placement::Role::Leader) followers_.start(placement_);
  } catch (const std::exception& error) {
    decide(error.what(), true);
  }
  std::thread([this] { patrol(); }).detach();
  while (!wait_for_verdict(std::chrono::duration<double>(round_time).count())) {
    if (const std::optional<std::string> cause = find_lost_peer()) report(*cause);
    if (SignalScope::received() != 0) wake_own_ranks();
  }
  wake_own_ranks();
  on_verdict_();
  std::this_thread::sleep_for(std::chrono::duration<double>(time_to_unwind));
  const std::scoped_lock lock(followers_mutex_);
  followers_.kill_all();
  std::_Exit(1);
}

// A rank that stands still can neither save nor end.
void Watchdog::wake_own_ranks() {
  if (placement_.role == Placement::Role::Follower && ::getppid() == leader_process()) ::kill(::getppid(), SIGCONT);
  const std::scoped_lock lock(followers_mutex_);
  followers_.wake_all();
}

std::optional<std::string> Watchdog::find_lost_peer() {
  const int signal = SignalScope::received();
  std::unique_lock lock(mutex_);
  for (const auto& [name, lifeline] : peers_) {
    if (lifeline.is_closed()) {
      if (dismissed_) continue;
      std::string cause = name + " is gone";
      lock.unlock();
      wait_for_verdict(time_to_explain);  // Its own node may know how it went.
      return cause;
    }
    const double silence = lifeline.silence();
    if (silence > node_timeout_) {
      return text("{} at {} has been out of reach for {} s. Check that node and the network, or raise node_timeout.",
                  name, lifeline.address(), node_timeout_.load());
    }
    if (silence > node_timeout_after_signal && signal != 0 && signal != SIGUSR1) {
      return text("rank {} got {} while {} at {} was out of reach, so nothing more can be saved.", placement_.rank,
                  signal_name(signal), name, lifeline.address());
    }
  }
  return std::nullopt;
}

void Watchdog::patrol() {
  while (!verdict()) {
    try {
      const std::scoped_lock lock(store_mutex_);
      if (const std::optional<std::string> cause = dismissed_ ? std::nullopt : find_cause()) {
        const std::string first = store_ ? store_->post("verdict", *cause) : *cause;
        decide(first, first == *cause);
      } else if (const auto others = store_ ? store_->read("verdict") : std::nullopt) {
        decide(*others, false);
      }
    } catch (const std::exception&) {
      decide(placement_.launcher_hosts ? "the launcher is gone" : "rank 0 is gone", placement_.rank == 1);
    }
    std::unique_lock lock(mutex_);
    if (!verdict_) changed_.wait_for(lock, round_time);
  }
}

std::optional<std::string> Watchdog::find_cause() {
  if (placement_.role == Placement::Role::Follower && ::getppid() != leader_process()) {
    if (placement_.rank == placement_.local_rank && !placement_.launcher_hosts) throw Error("the host is gone");
    return text("rank {} is gone", placement_.rank - placement_.local_rank);
  }
  if (const std::scoped_lock lock(followers_mutex_); const auto ending = followers_.reap())
    return text("rank {} {}", ending->rank, ending->how);
  if (const std::scoped_lock lock(mutex_); own_cause_ || !symptom_) return own_cause_;
  return explain_silence();
}

// The ranks that are waiting say so. Those that don't are what they are waiting for.
std::optional<std::string> Watchdog::explain_silence() {
  if (store_) store_->post(text("waiting/{}", placement_.rank), "yes");
  if (now() - silent_since_ < time_to_explain) return std::nullopt;
  std::vector<std::string> silent;
  for (std::int64_t rank = 0; store_ && rank < placement_.size && silent.size() < 8; ++rank) {
    if (!store_->read(text("waiting/{}", rank))) silent.push_back(std::to_string(rank));
  }
  if (silent.empty()) return text("all ranks are waiting for each other: {}", *symptom_);
  return text("rank {} doesn't answer: {}", join(silent), *symptom_);
}

void Watchdog::decide(const std::string& cause, bool announce) {
  const std::scoped_lock lock(mutex_);
  if (verdict_) return;
  if (announce) detail::report(MessageLevel::Error, text("ending the job, because {}", cause));
  verdict_ = cause;
  decided_at_ = now();
  changed_.notify_all();
}

std::optional<std::string> Watchdog::verdict() {
  const std::scoped_lock lock(mutex_);
  return verdict_;
}

bool Watchdog::wait_for_verdict(double seconds) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return verdict_.has_value(); });
}

std::string Watchdog::report_failure(const std::string& how) {
  return report(text("rank {} {}", placement_.rank, how));
}

std::string Watchdog::report(const std::string& cause) {
  if (const std::scoped_lock lock(mutex_); !own_cause_) own_cause_ = cause;
  return await_verdict(cause);
}

std::string Watchdog::report_silence(const std::string& symptom) {
  // A process that dies closes its sockets before it is seen to be gone, and asking a lost store prints a stack trace.
  std::this_thread::sleep_for(round_time / 2);
  if (const std::scoped_lock lock(mutex_); !symptom_) {
    symptom_ = symptom;
    silent_since_ = now();
  }
  return await_verdict("rank 0 doesn't answer: " + symptom);
}

std::string Watchdog::await_verdict(const std::string& fallback) {
  changed_.notify_all();
  wait_for_verdict(2 * time_to_explain);
  decide(fallback, true);
  return *verdict();
}

void Watchdog::dismiss() {
  const std::scoped_lock lock(store_mutex_);
  dismissed_ = true;
  store_.reset();
}

bool Watchdog::finish(int harmless_status) {
  const bool others_read_here = placement_.rank == 0 && placement_.local_size < placement_.size;
  const bool serves_launched_ranks = placement_.rank == 0 && placement_.role == Placement::Role::Launched;
  for (;; std::this_thread::sleep_for(5ms)) {
    if (verdict()) wake_own_ranks();
    const std::scoped_lock lock(followers_mutex_);
    while (const auto ending = followers_.reap()) {
      if (ending->status != 0 && ending->status != harmless_status) {
        decide(text("rank {} {}", ending->rank, ending->how), true);
      }
    }
    const bool is_being_read =
        verdict() && (others_read_here || serves_launched_ranks) && now() - decided_at_ < time_to_read;
    if (followers_.all_gone() && !is_being_read) return !verdict();
  }
}

}  // namespace fulgur::detail
