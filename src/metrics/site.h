#pragma once

#include <string_view>

namespace fulgur::detail {

/// What a hook may log, and what it logs by default.
enum class Logging {
  Never,
  EpochOnly,
  EpochByDefault,
  StepByDefault,
};

/// A place where user code runs.
struct Site {
  std::string_view name;
  Logging logging = Logging::Never;
};

}  // namespace fulgur::detail
