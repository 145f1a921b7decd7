#pragma once

#include <optional>
#include <string>

#include <c10/util/Exception.h>
#include <c10/util/typeid.h>

#include "device/determinism.h"
#include "device/per_thread.h"

namespace fulgur::detail {

/// Lets the calls of several Trainers take turns on one thread, each with its own values of LibTorch's global flags.
///
/// Whatever sets a flag for one call restores it at the end, which is right only if calls end in the reverse of their
/// starting order. So a call that waits for its next step has its flags taken away while another runs. Each then finds
/// the program's own at its start, and leaves those behind. Make this before anything sets a flag.
class FlagTurns {
 public:
  FlagTurns();
  FlagTurns(const FlagTurns&) = delete;
  FlagTurns& operator=(const FlagTurns&) = delete;
  ~FlagTurns();

  /// This call goes on, with its flags.
  void resume();
  /// It returns to the program. Its flags stay until another call needs its own.
  void pause();

 private:
  struct Flags {
    bool anomalies;
    bool checks_nan;
    caffe2::TypeMeta default_type;
    DeterminismScope::Flags determinism;
    int threads;
    c10::WarningHandler* warnings;
    std::optional<std::string> workspace;

    static Flags current();
    void apply() const;
  };

  static void hand_to(FlagTurns* next);
  static FlagTurns* latest_running();

  Flags before_;
  /// As they were when another call last took its turn.
  std::optional<Flags> own_;
  bool is_running_ = false;
  bool is_in_force_ = false;
  PerThread<FlagTurns> listed_{this};
};

}  // namespace fulgur::detail
