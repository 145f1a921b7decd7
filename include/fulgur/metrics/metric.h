#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <fulgur/distributed/group.h>

namespace fulgur {

namespace detail {
class MetricUpdates;
/// How many metrics this thread has made so far.
std::int64_t metrics_made();
}  // namespace detail

/// How a state's contributions become one, over batches and over ranks alike. `Concatenate` joins along dimension 0.
/// `Moments` has three rows: a count above 0, a mean, and the sum of the squared distances from that mean.
enum class Merge { Sum, Min, Max, Concatenate, Moments };

/// A measure that is not the mean of its batches' values, such as F1. Keep it as a member, call its `update` in a step,
/// and `log` it there: it is then computed over the whole epoch and all ranks, and reset.
///
/// To write your own, declare its states, add to them in an `update` of any signature, and override `value_of`.
class Metric {
 public:
  using States = std::map<std::string, at::Tensor, std::less<>>;

  /// A copy goes on from the same states, by itself.
  Metric(const Metric& other);
  Metric& operator=(const Metric& other);
  virtual ~Metric();

  /// The value over the updates since the last reset; NaN if there were none. With a group, the call is collective and
  /// covers all members' updates.
  at::Tensor compute(const Group& group = {}) const;

  void reset();

  /// What a callback or scheduler that monitors it goes by, unless that has a `mode`.
  virtual bool higher_is_better() const { return false; }

 protected:
  explicit Metric(std::map<std::string, Merge, std::less<>> states);

  /// Merges a detached copy of `contribution` into a state. Sums are kept in 64 bits.
  void add(std::string_view state, const at::Tensor& contribution);

  /// Depends on `states` and the metric's options alone: they may be another batch's, or all ranks'.
  virtual at::Tensor value_of(const States& states) const = 0;

 private:
  friend detail::MetricUpdates;

  std::map<std::string, Merge, std::less<>> declared_;
  std::shared_ptr<detail::MetricUpdates> updates_;
};

}  // namespace fulgur
