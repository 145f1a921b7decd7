// What lies beneath a tensor's handle.
#pragma once

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// The same for all handles of one tensor or storage, and for no other while that lives or is weakly held.
inline const void* identity_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
inline const void* identity_of(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

/// A handle that doesn't keep its tensor alive.
class WeakTensor {
 public:
  explicit WeakTensor(const at::Tensor& tensor) : tensor_(tensor.getIntrusivePtr()) {}
  /// Undefined if it has expired.
  at::Tensor lock() const { return at::Tensor(tensor_.lock()); }
  bool expired() const { return tensor_.expired(); }
  std::size_t use_count() const { return tensor_.use_count(); }
  bool operator==(const WeakTensor& other) const { return tensor_ == other.tensor_; }

 private:
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor_;
};

/// Likewise.
class WeakStorage {
 public:
  explicit WeakStorage(const c10::Storage& storage) : storage_(storage.getWeakStorageImpl()) {}
  c10::Storage lock() const { return {storage_.lock()}; }
  bool expired() const { return storage_.expired(); }
  bool operator==(const WeakStorage& other) const { return storage_ == other.storage_; }

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
};

/// A tensor, as a place in a storage.
struct View {
  /// Which storage that is, for whoever numbers them. -1 for a tensor that is undefined.
  int buffer = -1;
  at::ScalarType dtype = at::kByte;
  at::DimVector sizes{};
  at::DimVector strides{};
  std::int64_t offset = 0;
  bool is_conj = false;
  bool is_neg = false;
  /// Whether LibTorch has made it of a plain number, as in `x * 2`.
  bool is_number = false;

  bool is_defined() const { return buffer >= 0; }
  bool operator==(const View&) const = default;
};

View view_of(const at::Tensor& tensor, int buffer = 0);
at::Tensor tensor_on(const c10::Storage& storage, const View& view);
/// The bytes from the start of a storage to the end of a tensor that lies in it like this.
std::size_t bytes_spanned(at::IntArrayRef sizes, at::IntArrayRef strides, std::size_t item_size,
                          std::size_t offset = 0);

/// Whether both have one shape, and their elements in the same order in memory.
bool is_laid_out_like(const at::Tensor& one, const at::Tensor& other);

/// What an op makes of a plain number: a tensor whose type gives way to those of the others.
at::Tensor number_tensor(const at::Scalar& number);
/// `at::empty` without the dispatcher's time.
at::Tensor empty_on_cpu(at::IntArrayRef sizes, at::ScalarType dtype);
/// Tells autograd of a change in place that no op has told it of.
inline void note_change(const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

c10::Storage allocate(std::size_t bytes, at::Device device);
/// A storage for memory that something else owns.
c10::Storage borrowed(void* data, std::size_t bytes, at::Device device);
/// That memory as a row of bytes.
at::Tensor bytes_at(void* data, std::size_t bytes, at::Device device);
/// Has such a storage, and so all of its tensors, show other memory.
inline void point_at(const c10::Storage& storage, void* data) {
  if (storage.data() != data) storage.set_data_ptr_noswap({data, storage.device()});
}

/// A second storage for the memory of `lender`, which it keeps alive.
c10::Storage loan_of(const c10::Storage& lender);
/// Moves such a storage, with its tensors, to the memory of `copy`, which is left without any.
void end_loan(const c10::Storage& loan, const c10::Storage& copy);

/// A storage that has a size and no memory. Asking for its address throws `explanation`.
class HollowStorage : public c10::StorageImpl {
 public:
  /// Null unless `tensor` has a `Kind` for its storage.
  template <class Kind>
  static Kind* of(const at::Tensor& tensor) {
    return tensor.defined() && tensor.has_storage() ? dynamic_cast<Kind*>(tensor.storage().unsafeGetStorageImpl())
                                                    : nullptr;
  }

 protected:
  HollowStorage(std::int64_t bytes, at::Device device, const char* explanation);
};

}  // namespace fulgur::detail
