#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/scope.h"

namespace fulgur::detail {

using Seconds = std::chrono::duration<double>;

/// A longer wait would overflow the clock's count of nanoseconds.
inline constexpr double forever_seconds = 1e9;

/// The thread of a logger that sends to a service. It sends for as long as something is due, and tries again after
/// failures, with pauses that double. A subclass knows what is due and how to send it, and guards that with `lock`.
class Sender {
 protected:
  using Lock = std::unique_lock<std::mutex>;

  struct Timing {
    Seconds flush_timeout;
    Seconds longest_pause;
    Seconds longest_pause_in_flush = longest_pause;
  };

  explicit Sender(const Timing& timing) : timing_(timing) {}
  ~Sender() = default;

  /// The subclass's constructor ends with `start`, and its destructor calls `stop`. A request is to be abandoned once
  /// `is_stopping`.
  void start();
  void stop(Lock lock);
  bool is_stopping() const { return stopping_; }
  Lock lock() const { return Lock(mutex_); }

  // The caller of all that follow holds the lock.
  virtual bool is_done() const = 0;
  /// Makes one request, by way of `unlocked`. If it throws, `on_failure` follows, and then a pause.
  virtual void send_next(Lock& lock) = 0;
  virtual void on_failure(const std::exception& error) = 0;

  /// Tells the thread that more is due.
  void wake() { changed_.notify_all(); }
  /// Ends a pause, and waits until all is sent or the timeout is over. If waiting has proved useless, and the service
  /// has taken nothing since, it waits only briefly for one more attempt.
  void wait_until_done(Lock& lock);

  static auto unlocked(Lock& lock, const auto& request) {
    lock.unlock();
    const AtExit again([&] { lock.lock(); });
    return request();
  }

  /// Lets more gather for the next request, unless somebody waits for it.
  void linger(Lock& lock, Seconds longest, const std::function<bool()>& has_enough);
  /// For when the service has taken something. Returns whether that ends a time of failures.
  bool note_success();
  /// For a failure that won't pass within a wait.
  void give_up_waiting() { hopeless_ = true; }
  /// For a service that asks for a pause. Not even a flush ends this one.
  void hold_off(Seconds pause) { retry_at_ = std::chrono::steady_clock::now() + pause; }
  /// The cause of the last failure since the last success, if there was one. In `on_failure`, that is the one before.
  const std::string& trouble() const { return trouble_; }

 private:
  void work();

  Timing timing_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;

  std::string trouble_;
  std::uint64_t failures_ = 0;
  /// Whether a flush is waiting, and whether the next attempt should start at once.
  bool flushing_ = false;
  bool hurry_ = false;
  bool hopeless_ = false;
  std::chrono::time_point<std::chrono::steady_clock, Seconds> retry_at_;
  std::thread thread_;
};

}  // namespace fulgur::detail
