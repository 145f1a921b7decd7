#pragma once

#include <optional>
#include <string>

namespace fulgur::detail {

/// Tells all ranks when one has failed, and why.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  /// Why the ranks can't go on, if they can't. Any thread may ask.
  virtual std::optional<std::string> verdict() = 0;

  /// Both return the verdict, which is an earlier cause if there is one. `how` follows "rank 3 ".
  virtual std::string report_failure(const std::string& how) = 0;
  virtual std::string report_silence(const std::string& symptom) = 0;
};

}  // namespace fulgur::detail
