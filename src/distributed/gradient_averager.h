#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <span>
#include <vector>

#include "base/scope.h"
#include "distributed/channel.h"
#include "distributed/replica.h"

namespace fulgur::detail {

/// Averages gradients over the ranks, a bucket at a time, while the backward pass is still computing the next.
///
/// c10d's own reducer rearranges its buckets after the first step, which changes the order of sums in a resumed run,
/// and can't follow parameters that are frozen and thawed. Here the buckets depend only on which need a gradient.
class GradientAverager : NonCopyable {
 public:
  /// Numbers that travel with the last bucket, and so cost no collective.
  static constexpr std::size_t extra_count = 5;

  GradientAverager(Group group, NamedTensors parameters);
  ~GradientAverager();

  /// Collective. Call it between backward passes.
  void add(const NamedTensors& parameters);
  /// Lets the backward pass that follows send buckets. `finish` must come next.
  void begin();

  /// Collective. Sends what is left, and waits. A parameter that has a gradient on no rank keeps none. Each extra
  /// becomes its sum over the ranks.
  void finish(std::span<float, extra_count> extras);

  /// Whether a backward pass has changed gradients since the last `finish`.
  bool has_local_gradients() const { return has_local_gradients_; }

  /// The names of the parameters that need a gradient and have none.
  std::vector<std::string> unused() const;

 private:
  struct Bucket {
    at::Tensor flat;
    std::vector<std::size_t> members;
    std::vector<at::Tensor> views;
  };

  struct Plan {
    std::vector<bool> included;
    std::vector<Bucket> buckets{};
    /// By parameter.
    std::vector<std::size_t> bucket_of;
    /// On the CPU: the extras, and then whether each parameter has a gradient. If it can, it ends the last bucket.
    at::Tensor tail{};
    bool tail_is_separate = true;
  };

  void choose_plan();
  Plan make_plan(std::vector<bool> included) const;
  void gradient_is_ready(std::size_t parameter);
  bool send_directly(const Bucket& bucket);
  void send(const Bucket& bucket);

  Group group_;
  NamedTensors parameters_;
  /// By parameter: what takes its hook away again.
  std::vector<std::function<void()>> unhook_;
  /// The first is in use. A GAN takes turns between two.
  std::list<Plan> plans_;

  std::mutex mutex_;
  bool sending_ = false;
  bool has_local_gradients_ = false;
  std::vector<bool> ready_;
  std::vector<std::size_t> awaited_;
  std::vector<Pending> sent_;
};

}  // namespace fulgur::detail
