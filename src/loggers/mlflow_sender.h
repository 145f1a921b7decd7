#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "loggers/mlflow_run.h"

namespace fulgur::detail {

/// A queue, and the thread that sends it to a run and tries again after failures. Only `finish` and the destructor wait
/// for the server.
class MLFlowSender {
 public:
  MLFlowSender(const MLFlowServer& server, const MLFlowLoggerOptions& options, std::string token, MLFlowEntries tags);
  /// Gives the run its last final status again if logging went on after that, waits, and reports what is lost.
  ~MLFlowSender();

  /// These two also make the run's status RUNNING.
  void add_points(std::vector<MLFlowPoint> points);
  void add_params(const MLFlowEntries& params);

  /// Sends `status` after all that is queued, waits for that as `MLFlowLogger::finalize` says, and reports what is
  /// missing.
  void finish(std::string_view status);

  /// The newest points that the server hasn't confirmed.
  std::vector<MLFlowPoint> unsent_points(std::size_t limit) const;
  std::optional<std::string> run_id() const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  void work();

  // The caller of all that follow holds the lock.
  void flush(Lock& lock);
  bool is_done() const;
  bool has_full_batch() const;
  std::string backlog() const;
  void report_losses();

  void send_next(Lock& lock);
  void send_points(Lock& lock);
  /// Runs `request` without the lock. Returns false if the server will never take it.
  bool deliver(Lock& lock, std::string_view what, const std::function<void()>& request);
  void note_failure(const std::string& cause, bool lasting);

  std::string address_;
  double flush_seconds_;
  std::size_t max_queue_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> stopping_ = false;

  // What the server should get. Each stays here until the server has confirmed it.
  MLFlowEntries tags_;
  MLFlowEntries params_;
  std::deque<MLFlowPoint> points_;
  std::string status_ = "RUNNING";
  std::string confirmed_status_;
  std::string final_status_ = "FINISHED";

  /// The points at the front of the queue that are being sent, and those of them that a full queue has pushed out.
  std::size_t in_flight_ = 0;
  std::size_t pushed_out_in_flight_ = 0;
  // Since the last report.
  std::size_t dropped_ = 0;
  std::size_t refused_ = 0;
  std::string last_refusal_;

  std::optional<std::string> run_id_;
  bool is_open_ = false;
  /// Why the last request failed, if it did.
  std::string trouble_;
  std::uint64_t failures_ = 0;
  /// Whether a flush is waiting, and whether the next attempt should start at once.
  bool flushing_ = false;
  bool hurry_ = false;
  /// The server has asked for no request before this.
  std::chrono::steady_clock::time_point retry_at_;
  /// Waiting has proved useless, and the server has taken nothing since.
  bool hopeless_ = false;

  // Only the thread uses these.
  MLFlowApi api_;
  MLFlowRun run_;
  std::thread thread_;
};

}  // namespace fulgur::detail
