#pragma once

#include <array>
#include <map>
#include <memory>

#include "capture/op_list.h"

namespace fulgur::detail {

/// An op list as two graphs of its device, each of which the host launches with one call.
///
/// A graph has fixed addresses. So the batch and the seed are copied in, and the graph copies what the host is given
/// into tensors of its own. The host gets those once the graph has been launched, not in between.
class Graphs {
 public:
  /// Why `recording` can't be a graph, if that shows beforehand.
  static std::optional<std::string> objection_to(const Recording& recording, at::Device device);

  Graphs(const Recording& recording, OpList& ops, Addresses addresses, at::Device device);
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs();

  /// Whether the external buffers are still where they were.
  bool fit(const Addresses& addresses) const;
  /// Makes the graph of a phase before it first runs, unless there is one. That computes nothing, and throws if an op
  /// can't be part of a graph. The op list can then take over, for as long as this lives.
  void capture(Phase phase, const Addresses& addresses);
  void run(Phase phase, const Addresses& addresses, Receiver receive);

 private:
  struct Output;
  struct Graph;

  void copy_in(Phase phase, const Addresses& addresses);

  const Recording& recording_;
  OpList& ops_;
  at::Device device_;
  Addresses addresses_;
  /// By buffer.
  std::map<int, at::Tensor> inputs_;
  std::array<std::unique_ptr<Graph>, 2> graphs_;
};

}  // namespace fulgur::detail
