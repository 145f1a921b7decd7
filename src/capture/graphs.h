#pragma once

#include <array>
#include <map>
#include <memory>

#include "capture/executor.h"

namespace fulgur::detail {

/// What another executor does, as two graphs of its device, each of which the host launches with one call.
///
/// A graph has fixed addresses. So the batch and the seed are copied in, and the graph copies what the host is given
/// into tensors of its own. The host gets those once the graph has been launched, not in between.
class Graphs final : public Executor {
 public:
  Graphs(const Recording& recording, Executor& ops, at::Device device);
  ~Graphs() override;

  /// It declines until replays have come in a row, and for good if an op can't be part of a graph.
  bool prepare(Phase phase, const Addresses& addresses) override;
  void run(Phase phase, const Addresses& addresses, Receiver receive) override;
  void release() override;

 private:
  struct Output;
  struct Graph;

  void begin_step(const Addresses& addresses);
  void give_up(std::string_view cause);
  /// Whether the external buffers are still where they were.
  bool fit(const Addresses& addresses) const;
  void make(Phase phase, const Addresses& addresses);
  void copy_in(Phase phase, const Addresses& addresses);

  const Recording& recording_;
  Executor& ops_;
  at::Device device_;
  bool has_given_up_ = false;
  int times_outdated_ = 0;
  /// Since the latest `release`.
  std::int64_t replays_in_a_row_ = 0;
  /// Those that the graphs have. Empty while there are to be none.
  Addresses addresses_;
  /// By buffer.
  std::map<int, at::Tensor> inputs_;
  std::array<std::unique_ptr<Graph>, 2> graphs_;
};

}  // namespace fulgur::detail
