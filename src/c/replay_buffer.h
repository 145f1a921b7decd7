#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <fulgur/state/state.h>

namespace fulgur::detail {

/// A uniform sample of all that one rank has been given, by reservoir sampling. A sample is a row of each of some
/// arrays.
class ReplayBuffer {
 public:
  using Arrays = std::vector<at::Tensor>;

  /// What it draws follows from `seed` and from what it has been given.
  ReplayBuffer(std::int64_t capacity, std::optional<std::int64_t> replayed, std::uint64_t seed)
      : capacity_(capacity), replayed_(replayed), seed_(seed) {}

  /// `fresh`, followed by samples from earlier. Throws unless they are alike.
  Arrays mixed_with(const Arrays& fresh) const;
  /// After those have been trained on.
  void add(const Arrays& fresh);

  /// It shows the buffer's own memory.
  State state_dict() const;
  /// `all` has the states of an earlier run's ranks. If there are as many now, each gets its own back. Otherwise their
  /// samples are dealt out anew.
  void restore(std::span<const State> all, std::int64_t rank, std::int64_t ranks);

 private:
  void check_alike(const Arrays& fresh) const;
  /// Whether the samples are from other ranks, whose subdomains had another shape than that of `fresh`.
  bool is_outdated_by(const Arrays& fresh) const;

  std::int64_t capacity_;
  /// Unset, as many as the latest batch with any had.
  std::optional<std::int64_t> replayed_;
  std::uint64_t seed_;
  /// On the CPU. Their first `size_` rows are in use.
  Arrays kept_;
  std::int64_t size_ = 0;
  std::int64_t seen_ = 0;
  std::int64_t batches_ = 0;
  std::int64_t latest_rows_ = 0;
  /// Until the first batch after that.
  bool is_dealt_anew_ = false;
};

}  // namespace fulgur::detail
