#pragma once

#include <stdexcept>

namespace fulgur {

/// What Fulgur throws. The message names the cause and the remedy. Exceptions from your own code pass through as they
/// are.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fulgur
