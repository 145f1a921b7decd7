#pragma once

#include <optional>

namespace fulgur::detail {

/// Notices that other programs are using the cores of a thread's team. OpenMP's threads spin while they wait for each
/// other, so one that has lost its core holds up all, for a time slice in each op. A crowded team is therefore slower
/// than one thread. What follows from this changes who does the work, and never a result.
class Crowding {
 public:
  /// That of the calling thread's team.
  static Crowding& get();

  /// While that holds, the team sleeps between LibTorch's ops, if its OpenMP can be told to. It ends by itself.
  bool is_crowded(double now);
  /// The caller has waited so long for the others.
  void note_wait(double seconds, double now);
  /// Forgets all, and puts OpenMP's setting back.
  void end();

 private:
  void spin_again();

  double window_start_ = 0;
  int stalls_ = 0;
  double crowded_until_ = 0;
  double pause_ = 0;
  std::optional<int> spin_time_;
};

}  // namespace fulgur::detail
