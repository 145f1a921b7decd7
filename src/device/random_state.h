#pragma once

#include <cstdint>

#include <fulgur/state/state.h>

#include "base/scope.h"

namespace fulgur::detail {

/// The states of LibTorch's default generators for the CPU and for one other device.
class RandomState {
 public:
  /// As they are now.
  explicit RandomState(at::Device device);

  void apply() const;

  /// Tensors that are equal for equal states, which the states' own bytes need not be: they have padding.
  std::vector<at::Tensor> upcoming() const;

  /// A state that was saved on another kind of device leaves this one's as it is.
  State state_dict() const;
  void load_state_dict(const State& state);

  /// Throws unless the CPU's generator would take `state`.
  static void check(const State& state);

 private:
  at::Device device_;
  at::Tensor cpu_;
  at::Tensor other_;
};

/// Whether the program has chosen a seed, rather than left the one that its process began with.
bool is_seeded();

/// The next random number, without moving the stream on.
std::uint64_t peek_random();

/// Starts the streams that `key` stands for. `global_seed()` stays as it is.
void branch_random_state(std::uint64_t key);

/// Random numbers drawn within the scope don't move the streams that continue after it.
class IsolatedRandomState : NonCopyable {
 public:
  explicit IsolatedRandomState(at::Device device) : state_(device) {}
  ~IsolatedRandomState() { state_.apply(); }  // NOLINT(bugprone-exception-escape): a generator takes its own state back

 private:
  RandomState state_;
};

}  // namespace fulgur::detail
