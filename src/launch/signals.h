#pragma once

#include <string_view>

#include "base/scope.h"

namespace fulgur::detail {

/// While any of these lives, SIGTERM, SIGINT, SIGUSR1 and SIGHUP are noted, and a handler that the program had
/// installed is called too. Without one, a second SIGINT ends the process. A SIGHUP that was ignored still is. When the
/// last is gone, the earlier handlers are back.
class SignalScope : NonCopyable {
 public:
  SignalScope();
  ~SignalScope();

  /// The first signal that came, or 0.
  static int received();
};

std::string_view signal_name(int signal);

}  // namespace fulgur::detail
