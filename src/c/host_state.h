// What belongs to the program that calls, and that Fulgur would otherwise change.
#pragma once

#include <cfenv>

#include <c10/util/FunctionRef.h>

#include "base/scope.h"

namespace fulgur::detail {

/// While it lives, this thread has the default floating-point environment. Solvers often trap overflow and NaN, with
/// which kernels compute as usual.
class UsualArithmetic : NonCopyable {
 public:
  UsualArithmetic() {
    std::fegetenv(&hosts_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~UsualArithmetic() { std::fesetenv(&hosts_); }

 private:
  std::fenv_t hosts_{};
};

/// Runs `code` while this thread has as many OpenMP threads as the latest such call has left, rather than the host's.
void with_own_threads(c10::function_ref<void()> code);

}  // namespace fulgur::detail
