#pragma once

#include <map>
#include <unordered_map>

#include "capture/recording.h"

namespace fulgur::detail {

/// Thrown while recording. The message goes on from "because", and ends with a remedy.
struct Unreplayable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Finds the buffer of each tensor that a step uses. It holds on to none that the step makes: LibTorch reuses the
/// memory of a tensor that has one owner, and the step is to run as it always does.
class BufferTable {
 public:
  BufferTable(std::vector<Buffer>& buffers, std::span<const at::Tensor> batch);

  /// A tensor that hasn't been seen before is external.
  View describe(const at::Tensor& tensor);
  /// Undefined unless the result has a storage that hasn't been seen before, or one of those from `first_new` on.
  View describe_result(const at::Tensor& tensor, Buffer::Kind kind, std::size_t first_new);
  void add_seed(const at::Tensor& seed);
  /// Whether `tensor` is of the batch or was made in the step.
  bool is_own(const at::Tensor& tensor) const;

  /// An op is about to write there, or has read there.
  void note_write(const View& view);
  void note_read(const View& view);
  /// Its tensors may outlive the step.
  void let_go(const View& view);

  /// Once the step is over, tells the constants from the external buffers.
  void finish();
  /// Where the memory was in this step, and copies of what the buffers that it has written to held before.
  const Addresses& addresses() const { return addresses_; }
  const std::map<int, at::Tensor>& originals() const { return originals_; }

 private:
  struct Tracking {
    WeakStorage storage;
    /// Set unless it is temporary.
    c10::Storage held{};
    /// Where the buffer begins in the storage.
    std::size_t start = 0;
    bool is_filled = false;
    bool may_outlive = false;
  };

  int add(Buffer::Kind kind, const at::Tensor& tensor);
  int find(const at::Tensor& tensor) const;
  at::Tensor copy_of(int buffer) const;
  void settle_external(int id);

  std::vector<Buffer>& buffers_;
  std::vector<Tracking> tracking_;
  Addresses addresses_;
  std::unordered_map<const void*, int> by_storage_;
  std::map<int, at::Tensor> originals_;
};

}  // namespace fulgur::detail
