#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "launch/followers.h"

namespace fulgur::detail {

/// Keys and values that all ranks of a job share. Its methods throw once its host is gone.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;

  /// Returns the note under `key`: this one, unless another was there first.
  virtual std::string post(const std::string& key, const std::string& note) = 0;
  virtual std::optional<std::string> read(const std::string& key) = 0;
};

/// Sees to it that when one rank fails, all end, and name the same cause.
///
/// Its thread starts and watches the followers, and alone talks to the store, so that nothing else can hang on
/// that. Once there is a verdict, the program has a few seconds to unwind. Then the process is ended.
class Watchdog {
 public:
  /// Its thread calls `on_verdict`, which must not block, before the time to unwind begins.
  Watchdog(Placement placement, std::function<void()> on_verdict);

  /// The job's store, once the ranks have met.
  void connect(std::unique_ptr<KeyValueStore> store);

  /// Why the job is ending, if it is.
  std::optional<std::string> verdict();

  /// Both return the verdict, which is an earlier cause if there is one. `how` follows "rank 3 ".
  std::string report_failure(const std::string& how);
  std::string report_silence(const std::string& symptom);

  /// The ranks have all reached the end of `main`, and may go.
  void dismiss();

  /// Waits for the followers. Returns whether the job has succeeded, given that they may exit with `harmless_status`.
  bool finish(int harmless_status);

 private:
  void watch();
  std::optional<std::string> find_cause();
  std::optional<std::string> explain_silence();
  void decide(const std::string& cause, bool announce);
  std::string await_verdict(const std::string& fallback);

  const Placement placement_;
  const std::function<void()> on_verdict_;
  Followers followers_;
  /// Held for one round of the watch, by whoever uses these two.
  std::timed_mutex patrol_;
  std::unique_ptr<KeyValueStore> store_;
  bool dismissed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> own_cause_;
  std::optional<std::string> symptom_;
  std::optional<std::string> verdict_;
  std::atomic<double> silent_since_ = 0;
  std::atomic<double> decided_at_ = 0;
};

}  // namespace fulgur::detail
