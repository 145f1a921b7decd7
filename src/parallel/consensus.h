#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <fulgur/distributed/group.h>

#include "checkpoint/format.h"
#include "checkpoint/saver.h"

namespace fulgur::detail {

/// What one rank may want or notice, and all must act on at the same point: requests to stop or save, signals, and the
/// time. A process that runs alone agrees with itself at once.
///
/// The ranks `reach` agreement around epochs and validations. In between, a summary that says whether there is anything
/// to agree on is sent with the gradients, so that a step without requests has no collective for this.
class Consensus {
 public:
  static constexpr std::size_t summary_size = 3;
  using Summary = std::span<float, summary_size>;

  /// What `signal` gives for `Trainer::interrupt`.
  static constexpr int interruption = -1;

  /// What the ranks agree on goes to `stops` and `saver`.
  Consensus(Group group, StopRequests& stops, Saver& saver, const std::atomic<bool>& is_interrupted)
      : group_(std::move(group)), stops_(stops), saver_(saver), is_interrupted_(is_interrupted) {}

  void request_stop(std::string_view reason, bool wanted);
  void request_save(SaveRequest request);

  /// From now on, this process's signals count.
  void listen_for_signals(bool listening) { listening_ = listening; }

  /// All ranks have agreed on `signal` elsewhere.
  void adopt_signal(int signal) { signal_ = signal; }

  /// This rank logs step values that all have to reduce.
  void announce_shared_steps() { own_.shares_steps = true; }

  /// The same on all ranks. The time is in seconds, and only its differences mean anything.
  int signal() const;
  double time() const;
  bool shares_steps() const { return group_.size() == 1 ? own_.shares_steps : shares_steps_; }

  /// Collective.
  void reach();

  /// The first fills in this rank's summary, and the second takes the sum of all ranks'.
  void write_summary(Summary summary);
  void read_summary(Summary summary);

  /// Collective if the latest summary said that a rank has a request. Requests that were made after it have to wait.
  void reach_if_announced();

  /// Collective. The requests to stop that are yet to be agreed on, for a checkpoint.
  std::map<std::string, bool> pending_stops() const;

 private:
  struct Save {
    std::filesystem::path path;
    bool trained_only = false;
    bool weights_only = false;
    std::int64_t epoch = 0;
    std::vector<std::filesystem::path> replaces;
  };

  struct Requests {
    std::map<std::string, bool> stops;
    std::vector<Save> saves;
    int signal = 0;
    bool shares_steps = false;
    double time = 0;
  };

  int own_signal() const;
  void move_to_outgoing();
  void exchange();
  void apply_stop(const std::string& reason, bool wanted);

  Group group_;
  StopRequests& stops_;
  Saver& saver_;
  const std::atomic<bool>& is_interrupted_;
  Requests own_;
  Requests outgoing_;
  bool listening_ = false;
  bool announced_ = false;
  int signal_ = 0;
  double time_ = 0;
  bool shares_steps_ = false;
};

}  // namespace fulgur::detail
