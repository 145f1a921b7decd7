#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "launch/followers.h"
#include "launch/sockets.h"
#include "launch/supervisor.h"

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
/// It has two threads. One looks for failures and alone talks to the store, so that nothing else can hang on that. The
/// other never waits for the network: it starts the followers and watches the lifelines. Once there is a verdict, it
/// gives the program a few seconds to unwind, and then ends the process.
class Watchdog final : public Supervisor {
 public:
  /// Its thread calls `on_verdict`, which must not block, before the time to unwind begins.
  Watchdog(Placement placement, std::function<void()> on_verdict);

  /// The job's store, once the ranks have met.
  void connect(std::unique_ptr<KeyValueStore> store);

  /// Ends the job if the other end of `lifeline`, such as "rank 3", goes or stays out of reach for the node timeout.
  void watch_peer(std::string name, Lifeline lifeline);
  void set_node_timeout(double seconds) { node_timeout_ = seconds; }
  /// Keeps the socket that other ranks' lifelines lead to.
  void answer_at(Socket listener) { listener_ = std::move(listener); }

  std::optional<std::string> verdict() override;
  std::string report_failure(const std::string& how) override;
  std::string report_silence(const std::string& symptom) override;

  /// The ranks have all reached the end of `main`, and may go.
  void dismiss();

  /// Waits for the followers. Returns whether the job has succeeded, given that they may exit with `harmless_status`.
  bool finish(int harmless_status);

 private:
  struct Peer {
    std::string name;
    Lifeline lifeline;
  };

  void watch();
  void wake_own_ranks();
  std::optional<std::string> find_lost_peer();
  void patrol();
  std::optional<std::string> find_cause();
  std::optional<std::string> explain_silence();
  void decide(const std::string& cause, bool announce);
  bool wait_for_verdict(double seconds);
  std::string report(const std::string& cause);
  std::string await_verdict(const std::string& fallback);

  const Placement placement_;
  const std::function<void()> on_verdict_;
  Socket listener_;
  std::atomic<double> node_timeout_ = std::numeric_limits<double>::infinity();
  std::atomic<bool> dismissed_ = false;

  std::mutex followers_mutex_;
  Followers followers_;

  /// Held for one round of the patrol, which never ends if the store is out of reach.
  std::mutex store_mutex_;
  std::unique_ptr<KeyValueStore> store_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Peer> peers_;
  std::optional<std::string> own_cause_;
  std::optional<std::string> symptom_;
  std::optional<std::string> verdict_;
  std::atomic<double> silent_since_ = 0;
  std::atomic<double> decided_at_ = 0;
};

}  // namespace fulgur::detail
