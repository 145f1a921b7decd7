// Tensors that have a shape and a type, but no memory: their values are spread over ranks, or still in files.
#pragma once

#include <string>

#include "libtorch/tensors.h"

namespace fulgur::detail {

/// The storage of such a tensor, and of its views.
class Deferred : public HollowStorage {
 public:
  /// That of a dense tensor.
  struct Layout {
    at::ScalarType dtype;
    std::vector<std::int64_t> sizes;
    std::vector<std::int64_t> strides;

    static Layout of(const at::Tensor& tensor);
    static Layout contiguous(at::ScalarType dtype, at::IntArrayRef sizes);
  };

  /// Null for an ordinary tensor.
  template <class Kind = Deferred>
  static Kind* of(const at::Tensor& tensor) {
    return HollowStorage::of<Kind>(tensor);
  }

  /// A tensor that is all of a new `Kind`.
  template <class Kind, class... Arguments>
  static at::Tensor make(Arguments&&... arguments) {
    return all_of(c10::make_intrusive<Kind>(std::forward<Arguments>(arguments)...));
  }

  /// Its values, in its layout.
  virtual at::Tensor fetch() = 0;
  /// Whether `tensor` shows just what `fetch` gives, rather than a part or another order.
  bool is_all(const at::Tensor& tensor) const;

  const Layout layout;

 protected:
  Deferred(Layout whole, at::Device device);

 private:
  static at::Tensor all_of(const c10::intrusive_ptr<Deferred>& storage);
};

/// What `view` shows of `values`, which its storage has fetched.
at::Tensor viewed_in(const at::Tensor& values, const at::Tensor& view);
/// `tensor` with its values in memory.
at::Tensor fetched(const at::Tensor& tensor);

/// Which of several equal parts of a tensor's rows a rank has. The last ones may get fewer or none, as from
/// `torch.chunk`.
struct Split {
  std::int64_t index = 0;
  std::int64_t count = 1;

  std::int64_t most_rows(std::int64_t all) const { return (all + count - 1) / count; }
  std::int64_t first_row(std::int64_t all) const { return std::min(index * most_rows(all), all); }
  std::int64_t rows(std::int64_t all) const { return std::min(most_rows(all), all - first_row(all)); }
  at::Tensor part_of(const at::Tensor& whole) const {
    return whole.narrow(0, first_row(whole.size(0)), rows(whole.size(0)));
  }
  bool operator==(const Split&) const = default;
};

/// A tensor of which each rank has some rows.
class ShardedStorage final : public Deferred {
 public:
  /// Brings the ranks' rows together. A thread has at most one.
  class Gatherer {
   public:
    static constinit thread_local Gatherer* current;
    virtual Split split() const = 0;
    virtual at::Tensor gather(ShardedStorage& shard) = 0;

   protected:
    ~Gatherer() = default;
  };

  /// Below this, cutting a tensor up as it is made or read doesn't pay.
  static constexpr std::int64_t large_elements = 1 << 16;

  ShardedStorage(std::string what, Layout whole, Split part, const at::Tensor& own);
  /// With a copy of this rank's rows of `whole`.
  static at::Tensor cut(std::string name, const at::Tensor& whole, Split split);
  /// Collective.
  at::Tensor fetch() override;

  /// By which the ranks tell that they mean the same.
  const std::string name;
  const Split split;
  /// Contiguous.
  const at::Tensor rows;
};

}  // namespace fulgur::detail
