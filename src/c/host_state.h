// What belongs to the program that calls, and that training would otherwise change.
#pragma once

#include <array>
#include <cfenv>
#include <cstdint>

#include "device/random_state.h"
#include "device/turn.h"

namespace fulgur::detail {

/// For the length of one call, this thread has Fulgur's number of OpenMP threads rather than the host's, and the
/// default floating-point environment. Solvers often trap overflow and NaN, with which kernels compute as usual.
class ThreadSettingsScope {
 public:
  ThreadSettingsScope();
  ThreadSettingsScope(const ThreadSettingsScope&) = delete;
  ThreadSettingsScope& operator=(const ThreadSettingsScope&) = delete;
  ~ThreadSettingsScope();

 private:
  std::fenv_t hosts_environment_{};
  int hosts_threads_ = 0;
};

/// Within the scope, seeding doesn't reach the stream of the host's `rand` and `random`.
class IsolatedRand {
 public:
  IsolatedRand();
  IsolatedRand(const IsolatedRand&) = delete;
  IsolatedRand& operator=(const IsolatedRand&) = delete;
  ~IsolatedRand();

 private:
  std::array<std::int32_t, 32> own_{};
  char* hosts_;
};

/// One trainer's states of LibTorch's generators, so that what it learns doesn't depend on other trainers. They stay
/// in the generators until another trainer needs those. After the last trainer, the host has its own back.
class OwnRandomState {
 public:
  /// Starts from the host's states.
  explicit OwnRandomState(at::Device device)
      : turn_([device] { return RandomState(device); }, /*on_all_threads=*/true), hosts_(device) {
    turn_.pause();
  }
  OwnRandomState(const OwnRandomState&) = delete;
  OwnRandomState& operator=(const OwnRandomState&) = delete;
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
