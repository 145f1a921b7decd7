// What keeps the threads of a program out of each other's way.
#pragma once

#include <atomic>
#include <string_view>
#include <thread>

#include "base/scope.h"
#include "loops/trainer_state.h"

namespace fulgur::detail {

/// Which thread is using a Trainer. That may be another for each call.
class TrainersThread {
 public:
  /// While it lives, the Trainer is this thread's. Throws if it is another's.
  class Claim : NonCopyable {
   public:
    Claim(TrainersThread& thread, std::string_view call);
    ~Claim();

   private:
    TrainersThread& thread_;
  };

  bool is_another() const {
    const std::thread::id owner = owner_;
    return owner != std::thread::id() && owner != std::this_thread::get_id();
  }

 private:
  std::atomic<std::thread::id> owner_;
  std::atomic<int> claims_ = 0;
};

/// Whether a call with these options changes flags that LibTorch has only once in a process.
bool changes_process_flags(const TrainerOptions& options);

/// Lists a call for as long as it lives. Throws if it couldn't be independent of a call on another thread.
class ListedCall : NonCopyable {
 public:
  ListedCall(const TrainerState& trainer, const ModuleBase& module);
  ~ListedCall();

 private:
  const TrainerState& trainer_;
  const ModuleBase& module_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace fulgur::detail
