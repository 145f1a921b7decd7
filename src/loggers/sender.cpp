#include "loggers/sender.h"

#include <algorithm>
#include <csignal>
#include <utility>

namespace fulgur::detail {
namespace {

constexpr Seconds first_pause(0.25);
/// How long a flush waits for one more attempt at a service that it had given up on.
constexpr Seconds second_chance(2);

}  // namespace

void Sender::start() {
  thread_ = std::thread([this] { work(); });
}

void Sender::stop(Lock lock) {
  stopping_ = true;
  lock.unlock();
  wake();
  thread_.join();
}

void Sender::wait_until_done(Lock& lock) {
  const ScopedValue flushing(flushing_, true);
  hurry_ = true;
  wake();
  const auto begin = std::chrono::steady_clock::now();
  const Seconds timeout = std::min(timing_.flush_timeout, Seconds(forever_seconds));
  const auto is_over = [&] { return is_done() || retry_at_ > begin + timeout; };
  changed_.wait_until(lock, begin + std::min(timeout, second_chance),
                      [&, earlier = failures_] { return is_over() || !hopeless_ || failures_ > earlier; });
  if (!changed_.wait_until(lock, begin + timeout, [&] { return is_over() || hopeless_; })) give_up_waiting();
}

void Sender::linger(Lock& lock, Seconds longest, const std::function<bool()>& has_enough) {
  changed_.wait_for(lock, longest, [&] { return stopping_ || flushing_ || has_enough(); });
}

bool Sender::note_success() {
  hopeless_ = false;
  return !std::exchange(trouble_, {}).empty();
}

void Sender::work() {
  // The program's handlers stay on its own threads, and a closed connection raises no SIGPIPE.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  Lock lock(mutex_);
  for (Seconds pause = first_pause;;) {
    changed_.wait(lock, [this] { return stopping_ || !is_done(); });
    if (stopping_) return;
    hurry_ = false;
    try {
      send_next(lock);
      if (trouble_.empty()) pause = first_pause;
      changed_.notify_all();
    } catch (const std::exception& error) {
      if (stopping_) return;
      on_failure(error);
      trouble_ = error.what();
      ++failures_;
      changed_.notify_all();
      changed_.wait_for(lock, pause, [this] { return stopping_ || hurry_; });
      changed_.wait_until(lock, retry_at_, [this] { return stopping_.load(); });
      pause = std::min(pause * 2, flushing_ ? timing_.longest_pause_in_flush : timing_.longest_pause);
    }
  }
}

}  // namespace fulgur::detail
