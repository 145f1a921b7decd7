// What belongs to the program that calls, and that training would otherwise change.
#pragma once

#include <c10/util/FunctionRef.h>

#include "base/scope.h"
#include "device/random_state.h"
#include "device/turn.h"

namespace fulgur::detail {

/// Runs `code` while this thread has Fulgur's number of OpenMP threads rather than the host's, and the default
/// floating-point environment. Solvers often trap overflow and NaN, with which kernels compute as usual.
void with_own_thread_settings(c10::function_ref<void()> code);

/// One trainer's states of LibTorch's generators, so that what it learns doesn't depend on other trainers. They stay
/// in the generators until another trainer needs those. After the last trainer, the host has its own back.
class OwnRandomState : NonCopyable {
 public:
  /// Starts from the host's states.
  explicit OwnRandomState(at::Device device)
      : turn_([device] { return RandomState(device); }, /*on_all_threads=*/true), hosts_(device) {
    turn_.pause();
  }
  ~OwnRandomState() { turn_.resume(); }

  /// Puts them into the generators.
  void take() {
    turn_.resume();
    turn_.pause();
  }

 private:
  Turn<RandomState> turn_;
  IsolatedRandomState hosts_;
};

}  // namespace fulgur::detail
