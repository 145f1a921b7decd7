#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "loggers/wandb_process.h"

namespace fulgur::detail {

struct WandbSenderSettings {
  /// Those of `wandb.init`, but for `resume`.
  Value::Dict arguments{};
  ChildCommand command{};
  double flush_seconds = 30;
  std::size_t max_queue_bytes = 256U << 20U;
  /// A process that takes longer over one request counts as hung. `wandb.init` gives up by itself after 90 s.
  double patience_seconds = 300;
  /// For the first opening of the run. Later ones allow it.
  Value resume{};
};

/// A queue of requests, and the thread that hands them to wandb's process and replaces one that fails. Only `flush`,
/// `finish` and the destructor wait for it.
class WandbSender {
 public:
  explicit WandbSender(WandbSenderSettings settings);
  /// Finishes the run with the last exit code that it was given, and reports what is lost.
  ~WandbSender();

  /// Both open the run if it isn't open. Each new process gets the config again.
  void add(std::string request);
  void set_config(const Value::Dict& config);

  /// Both wait as `WandbLogger::finalize` says, and report what is missing. `flush` leaves the run open, and makes it
  /// count as a success if this process ends now.
  void flush();
  void finish(int exit_code);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void work();

  // The caller of all that follow holds the lock.
  void enqueue(std::string request);
  void wait(Lock& lock);
  bool is_done() const;
  std::string backlog() const;

  void send_next(Lock& lock);
  void open(Lock& lock);
  /// Waits for the answer without the lock.
  std::string deliver(Lock& lock, const std::string& request);
  void note_failure(const std::string& cause);

  WandbSenderSettings settings_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;

  // What wandb should get.
  std::string config_;
  bool has_new_config_ = false;
  std::deque<std::string> queue_;
  std::size_t queued_bytes_ = 0;
  /// The request that is taken from the queue, until it is answered, and how often it was tried.
  std::string current_;
  int attempts_ = 0;
  bool should_finish_ = false;
  int exit_code_ = 0;

  /// Whether the run awaits its finish, even if its process has died.
  bool is_open_ = false;
  /// Where wandb writes the run.
  std::string folder_;
  /// Rows that were lost since the last report.
  std::size_t dropped_ = 0;
  std::size_t refused_ = 0;
  /// Why the last request failed, if it did.
  std::string trouble_;
  bool hurry_ = false;
  /// Waiting has proved useless, and wandb has taken nothing since.
  bool hopeless_ = false;

  /// Only the thread uses it.
  std::optional<WandbProcess> process_;
  std::thread thread_;
};

}  // namespace fulgur::detail
