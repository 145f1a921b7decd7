#pragma once

#include <optional>
#include <string>

#include "loggers/send_queue.h"
#include "loggers/sender.h"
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

/// Hands requests to wandb's process, and replaces one that fails. Only `finalize` and the destructor wait for it.
class WandbSender final : Sender {
 public:
  explicit WandbSender(WandbSenderSettings settings);
  /// Finishes the run with the last exit code that it was given, and reports what is lost.
  ~WandbSender();

  /// Both open the run if it isn't open. Each new process gets the config again.
  void add(std::string request);
  void set_config(const Value::Dict& config);

  /// Waits as `WandbLogger::finalize` says, and reports what is missing. The exit code 0 leaves the run open, and makes
  /// it count as a success if this process ends now. Any other finishes it, as the program may be about to end without
  /// running destructors.
  void finalize(int exit_code);

 private:
  // The caller of all these holds the lock.
  bool is_done() const override;
  void send_next(Lock& lock) override;
  void on_failure(const std::exception& error) override;

  void open(Lock& lock);
  std::string deliver(Lock& lock, const std::string& request);
  void note_drop();
  void wait(Lock& lock);
  std::string backlog() const;

  WandbSenderSettings settings_;

  // What wandb should get.
  std::string config_;
  bool has_new_config_ = false;
  SendQueue<std::string> requests_;
  /// How often the request that is taken was tried.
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

  /// Only the thread uses it, for as long as that runs.
  std::optional<ChildProcess> process_;
};

}  // namespace fulgur::detail
