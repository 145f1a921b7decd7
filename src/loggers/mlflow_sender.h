#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "loggers/mlflow_run.h"
#include "loggers/send_queue.h"
#include "loggers/sender.h"

namespace fulgur::detail {

/// Sends what is logged to a run. Only `finish` and the destructor wait for the server.
class MLFlowSender final : Sender {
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
  // The caller of all these holds the lock.
  bool is_done() const override;
  void send_next(Lock& lock) override;
  void on_failure(const std::exception& error) override;

  /// Returns false if the server will never take `request`.
  bool deliver(Lock& lock, std::string_view what, const std::function<void()>& request);
  bool has_full_batch() const;
  void note_drop(const MLFlowPoint& point);
  std::string backlog() const;
  void report_losses();

  std::string address_;
  std::size_t max_queue_;

  // What the server should get. Each stays here until the server has confirmed it.
  MLFlowEntries tags_;
  MLFlowEntries params_;
  SendQueue<MLFlowPoint> points_;
  std::string status_ = "RUNNING";
  std::string confirmed_status_;
  std::string final_status_ = "FINISHED";

  // Since the last report.
  std::size_t dropped_ = 0;
  std::size_t refused_ = 0;
  std::string last_refusal_;

  std::optional<std::string> run_id_;
  bool is_open_ = false;

  // Only the thread uses these.
  MLFlowApi api_;
  MLFlowRun run_;
};

}  // namespace fulgur::detail
