#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/scope.h"
#include "device/random_state.h"
#include "distributed/replica.h"
#include "metrics/series.h"

namespace fulgur::detail {

/// The ranks that this process carries, one a lane, and what each has to itself: a random stream and the module's
/// buffers. Without the option `virtual_ranks` there is one lane, and a turn changes nothing.
///
/// Between turns the module has lane 0's buffers, and random numbers come from a stream that belongs to no rank. So a
/// hook, which runs once a process, does the same whatever the number of processes.
class VirtualRanks {
 public:
  VirtualRanks(std::optional<std::int64_t> total, const Group& group, at::Device device);

  bool on() const { return on_; }
  const Lanes& lanes() const { return lanes_; }
  std::int64_t total() const { return total_; }
  std::int64_t rank_of(std::int64_t lane) const { return first_ + lane; }

  /// Gives each lane the stream that `key` and its rank stand for, and a copy of the buffers.
  void start(const torch::nn::Module& module, std::uint64_t key);

  /// Runs `code` with the lane's stream and buffers.
  void in_turn(std::int64_t lane, const std::function<void()>& code);

  /// Only makes the lane the one that logs.
  ScopedValue<std::optional<std::int64_t>> speak_for(std::int64_t lane) { return {lanes_.current, lane}; }

  /// What a hook has written into a buffer holds for all lanes.
  void spread_changes();

  RandomState random_state(std::int64_t lane) const;
  NamedTensors buffers(const torch::nn::Module& module, std::int64_t lane) const;
  void restore(torch::nn::Module& module, std::int64_t lane, const State& random_state, const State& buffers);

 private:
  struct Own {
    RandomState random;
    /// Empty for lane 0.
    std::vector<at::Tensor> buffers;
  };

  void swap_with(Own& own);
  void ignore_changes();

  bool on_;
  std::int64_t total_;
  Lanes lanes_;
  std::int64_t first_;
  at::Device device_;
  std::vector<Own> own_;
  NamedTensors buffers_;
  std::vector<std::int64_t> versions_;
};

}  // namespace fulgur::detail
