#pragma once

#include <string_view>

#include "base/scope.h"

namespace fulgur::detail {

/// While any of these lives, SIGTERM, SIGINT, SIGUSR1 and SIGHUP are noted rather than acted on. But a second SIGINT
/// ends the process, and a SIGHUP that was ignored still is. When the last is gone, the earlier handlers are back.
class SignalScope : NonCopyable {
 public:
  /// While a guest's lives, a handler that the program had installed is called too, and decides about a second SIGINT.
  explicit SignalScope(bool is_guest = false);
  ~SignalScope();

  /// The first signal that came, or 0.
  static int received();

 private:
  bool is_guest_;
};

std::string_view signal_name(int signal);

}  // namespace fulgur::detail
