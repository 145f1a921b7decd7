#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <fulgur/distributed/group.h>

#include "loops/cursor.h"
#include "state/saver.h"

namespace fulgur::detail {

/// What one rank may want or notice, and all must act on at the same point: requests to stop or save, signals, and the
/// time. A process that runs alone agrees with itself at once.
///
/// The ranks `reach` agreement around epochs and validations. In between, a word on whether there is anything to agree
/// on travels with the gradients, so that a quiet step has no collective for this.
class Consensus {
 public:
  static constexpr std::size_t word_count = 3;
  using Words = std::span<float, word_count>;

  Consensus(Group group, Cursor& cursor, Saver& saver) : group_(std::move(group)), cursor_(cursor), saver_(saver) {}

  void request_stop(std::string_view reason, bool wanted);
  void request_save(SaveRequest request);

  /// From now on, this process's signals count.
  void listen_for_signals(bool listening) { listening_ = listening; }

  /// This rank logs step values that all have to reduce.
  void announce_shared_steps() { own_.shares_steps = true; }

  /// The same on all ranks. The time is in seconds, and only its differences mean anything.
  int signal() const;
  double time() const;
  bool shares_steps() const { return group_.size() == 1 ? own_.shares_steps : shares_steps_; }

  /// Collective.
  void reach();

  /// Fills in this rank's words, and takes their sums over the ranks.
  void speak(Words words);
  void hear(Words words);

  /// Collective if the latest words said that a rank has something. What came up after those has to wait.
  void reach_if_announced();

  /// Collective. The requests to stop that are yet to be agreed on, for a checkpoint.
  State state_dict() const;
  void load_state_dict(const State& state);

 private:
  struct Save {
    std::filesystem::path path;
    bool weights_only = false;
    std::int64_t epoch = 0;
    std::vector<std::filesystem::path> replaces;
  };

  struct News {
    std::map<std::string, bool> stops;
    std::vector<Save> saves;
    int signal = 0;
    bool shares_steps = false;
    double time = 0;
  };

  void seal();
  void exchange();
  void apply_stop(const std::string& reason, bool wanted);

  Group group_;
  Cursor& cursor_;
  Saver& saver_;
  News own_;
  News sealed_;
  bool listening_ = false;
  bool announced_ = false;
  int signal_ = 0;
  double time_ = 0;
  bool shares_steps_ = false;
};

}  // namespace fulgur::detail
