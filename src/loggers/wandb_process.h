#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <fulgur/base/value.h>

#include "loggers/child_process.h"

namespace fulgur::detail {

/// Runs wandb_child.py, which describes the requests and answers. If this process dies, that one goes on for up to
/// `seconds_after_parent`.
ChildCommand wandb_command(const std::string& python, double seconds_after_parent);

/// Throws if the command's Python is missing or lacks the package. A Python that is slow to start passes.
void require_wandb(const ChildCommand& command);

/// The bytes of a request.
std::string wandb_request(Value::Dict fields, std::string_view payload = {});

/// A running wandb_child.py.
class WandbProcess {
 public:
  struct Answer {
    bool is_refusal = false;
    std::string text{};
  };

  /// A request is abandoned when `cancelled` turns true, or after `patience_seconds`.
  WandbProcess(const ChildCommand& command, double patience_seconds, std::function<bool()> cancelled);

  /// Throws an `Error` with the cause if the process fails, dies or hangs. It is of no use after that.
  Answer ask(std::string_view request);

  /// After the request "finish".
  void let_exit();

 private:
  ChildProcess child_;
  double patience_seconds_;
  std::function<bool()> cancelled_;
};

}  // namespace fulgur::detail
