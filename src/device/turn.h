#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "base/scope.h"
#include "device/per_thread.h"

namespace fulgur::detail {

/// Lets several users of some global state take turns, each with its own `Values` of it, which have `current` and
/// `apply`.
///
/// A scope that changes such state restores it at its end, which is right only if scopes end in the reverse of their
/// starting order. So a user that waits has its values taken away while another runs. Each then finds the program's own
/// at its start. Make this before the scopes, and `resume` it before they end.
template <class Values>
class Turn : NonCopyable {
 public:
  /// Starts as running. It takes turns with the others of this thread.
  Turn() : listed_(this) {
    // A call from a hook of another starts from that one's values.
    hand_to(latest(&Turn::is_running_));
    before_ = Values::current();
    resume();
  }

  ~Turn() {  // NOLINT(bugprone-exception-escape): the state takes back what it has given
    is_running_ = is_in_force_ = false;
    Turn* const running = latest(&Turn::is_running_);
    hand_to(running ? running : PerThread<Turn>::latest([&](const Turn& other) { return &other != this; }));
  }

  /// Its user goes on, with its own values.
  void resume() {
    is_running_ = true;
    if (!is_in_force_) hand_to(this);
  }

  /// Its user returns to the program. The values stay until another needs its own.
  void pause() {
    is_running_ = false;
    if (Turn* const running = latest(&Turn::is_running_)) hand_to(running);
  }

  /// The same, but the program has its own values back at once.
  void step_aside() {
    is_running_ = false;
    hand_to(latest(&Turn::is_running_));
  }

 private:
  static Turn* latest(bool Turn::* flag) { return PerThread<Turn>::latest(std::mem_fn(flag)); }

  /// Null stands for the program.
  static void hand_to(Turn* next) {
    Turn* const last = latest(&Turn::is_in_force_);
    if (last == next) return;
    if (last) {
      last->is_in_force_ = false;
      last->own_ = Values::current();
    }
    if (next) next->is_in_force_ = true;
    if (const std::optional<Values>& values = next ? next->own_ : last->before_) values->apply();
  }

  std::optional<Values> before_;
  /// As they were when another last took its turn.
  std::optional<Values> own_;
  bool is_running_ = false;
  bool is_in_force_ = false;
  PerThread<Turn> listed_;
};

}  // namespace fulgur::detail
