#pragma once

#include <deque>
#include <unordered_map>

#include "base/scope.h"
#include "sharding/collectives.h"
#include "sharding/unit_plan.h"

namespace fulgur::detail {

/// Gathers a module's parameters a unit at a time, as ops need them, and keeps the ranks in step about that.
///
/// Before any rows move, each rank says what it wants. Ranks that want different things get an error. A rank that has
/// no work of its own, such as one that has run out of validation batches, does whatever the others want.
class Units : NonCopyable {
 public:
  /// Where the next unit lies, if there is any telling.
  enum class Direction { None, Forward, Backward };
  /// Collective over all ranks: averages the gradients of the unit with that index.
  using Average = std::function<void(std::size_t)>;

  /// If it `keeps_all`, a unit stays whole until its weights change.
  Units(Mesh mesh, std::vector<PlannedUnit> plan, bool keeps_all);

  std::size_t size() const { return units_.size(); }
  const NamedTensors& parameters_of(std::size_t unit) const { return units_[unit].plan.parameters; }
  std::span<const ShardedStorage* const> shards_of(std::size_t unit) const { return units_[unit].shards; }

  /// Collective, unless it is whole already. Undefined if `shard` is in no unit.
  at::Tensor gather(const ShardedStorage& shard, Direction direction);
  /// Its rows have changed.
  void forget(const ShardedStorage& shard);
  /// Collective. Has the others call their `Average` for `unit`, or checks that they are about to.
  void ask_to_average(std::size_t unit);
  /// Collective. Does what the others want until all have come here, and then averages what any rank has left
  /// `unaveraged`.
  void serve(const Average& average = {}, std::vector<std::int64_t> unaveraged = {});
  /// Collective. Frees all that was gathered.
  void release_all();

 private:
  struct Unit {
    PlannedUnit plan;
    std::vector<const ShardedStorage*> shards{};
    std::optional<Gathering> gathering{};
    /// Empty unless it is whole.
    std::vector<at::Tensor> whole{};

    bool is_wanted() const { return gathering || !whole.empty(); }
    void release();
  };
  struct Request {
    enum class Kind { Nothing, Gather, Average };
    Kind kind;
    std::vector<std::int64_t> units;
    /// How often the rank has changed its rows.
    std::int64_t changes;
  };

  /// What the ranks want, which is `Nothing` with the units of all if none has work.
  Request agree(Request::Kind kind, std::vector<std::int64_t> units) const;
  std::string describe(const Request& request) const;
  void start_gathering(const std::vector<std::int64_t>& units);

  Mesh mesh_;
  bool keeps_all_;
  std::vector<Unit> units_;
  /// The unit of each parameter, and its place there. The tensors keep these addresses from being used again.
  std::unordered_map<const ShardedStorage*, std::pair<std::int64_t, std::size_t>> places_;
  std::vector<c10::Storage> storages_;
  /// Those that are whole or on their way, from the least recently used.
  std::deque<std::int64_t> recent_;
  std::int64_t changes_ = 0;
};

}  // namespace fulgur::detail
