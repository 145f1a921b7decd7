#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/base/choices.h>
#include <fulgur/distributed/wire.h>

namespace fulgur {

namespace detail {
class Channel;
struct GroupAccess;
}  // namespace detail

struct GatherOptions {
  /// Let gradients flow back: a member's tensor gets the sum of what all members' losses give it.
  bool sync_grads = false;
};

/// Some processes of a job. Copies are cheap and mean the same group.
///
/// Every method but `rank` and `size` is collective: all members call it, in the same order and from one thread at a
/// time. Values are tensors, numbers and text, or plain structs, optionals and containers of those. No gradient flows
/// between ranks, except on request.
class Group {
 public:
  /// This process alone.
  Group() = default;

  std::int64_t rank() const { return rank_; }
  std::int64_t size() const { return size_; }

  /// Returns once all members have called it.
  void barrier() const { exchange("barrier", {}); }

  /// The value that the member of rank `root` passed.
  template <class T>
  T broadcast(T value, std::int64_t root = 0) const {
    return share("broadcast", std::move(value), root);
  }

  /// Each member's value, by rank. Tensors may differ in shape.
  template <class T>
  std::vector<T> all_gather(T value) const {
    return collect("all_gather", std::move(value));
  }

  /// The same for tensors of one type. With `sync_grads`, the backward pass through the result is collective too.
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor, const GatherOptions& options) const;

  /// Element by element, over tensors of one shape and type. The argument stays as it is.
  at::Tensor all_reduce(const at::Tensor& tensor, Reduce reduce = Reduce::Sum) const;
  double all_reduce(double number, Reduce reduce = Reduce::Sum) const;

  /// The subgroup of the members that pass the same `color`, in their present order.
  Group split(std::int64_t color) const;

 private:
  friend detail::GroupAccess;

  explicit Group(std::shared_ptr<detail::Channel> channel);

  template <class T>
  T share(std::string_view purpose, T value, std::int64_t root) const {
    std::string bytes = send(purpose, size_ > 1 && rank_ == root ? detail::to_bytes(value) : "", root);
    return rank_ == root ? std::move(value) : detail::from_bytes<T>(std::move(bytes), device());
  }

  /// With a `root`, the others get nothing.
  template <class T>
  std::vector<T> collect(std::string_view purpose, T value, std::optional<std::int64_t> root = {}) const {
    std::vector<T> values;
    if (size_ == 1) return values.push_back(std::move(value)), values;
    for (std::string& bytes : exchange(purpose, detail::to_bytes(std::move(value)), root)) {
      values.push_back(detail::from_bytes<T>(std::move(bytes), device()));
    }
    return values;
  }

  std::vector<std::string> exchange(std::string_view purpose, std::string_view bytes,
                                    std::optional<std::int64_t> root = {}) const;
  std::string send(std::string_view purpose, std::string bytes, std::int64_t root) const;
  at::Device device() const;

  std::shared_ptr<detail::Channel> channel_;
  std::int64_t rank_ = 0;
  std::int64_t size_ = 1;
};

}  // namespace fulgur
