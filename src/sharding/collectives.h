// Moving the rows of several sharded tensors, of one type and device.
#pragma once

#include <span>

#include <fulgur/distributed/group.h>

#include "distributed/channel.h"
#include "state/deferred.h"

namespace fulgur::detail {

/// The ranks among which a model is sharded.
struct Mesh {
  Group all;
  /// Those that have one copy of the model between them, and those that have the same rows as this one.
  Group shards;
  Group replicas;

  Split split() const { return {shards.rank(), shards.size()}; }
};

/// The whole tensors, on their way.
class Gathering {
 public:
  /// Collective.
  Gathering(const Mesh& mesh, std::span<const ShardedStorage* const> shards);
  /// Call it once, also if the tensors aren't needed after all.
  std::vector<at::Tensor> finish();

 private:
  struct Message {
    std::vector<Deferred::Layout> layouts;
    /// A row for each rank.
    at::Tensor received;
    Pending pending;
  };

  std::vector<Message> messages_;
};

/// Collective. This rank's rows of the means of the ranks' `gradients`, which it takes. One that is undefined counts as
/// zeros.
std::vector<at::Tensor> mean_rows(const Mesh& mesh, std::span<const ShardedStorage* const> parameters,
                                  std::vector<at::Tensor> gradients);

}  // namespace fulgur::detail
