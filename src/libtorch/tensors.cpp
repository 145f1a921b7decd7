#include "libtorch/tensors.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <c10/core/CPUAllocator.h>

namespace fulgur::detail {

View view_of(const at::Tensor& tensor, int buffer) {
  return {.buffer = buffer,
          .dtype = tensor.scalar_type(),
          .sizes = at::DimVector(tensor.sizes()),
          .strides = at::DimVector(tensor.strides()),
          .offset = tensor.storage_offset(),
          .is_conj = tensor.is_conj(),
          .is_neg = tensor.is_neg(),
          .is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number()};
}

at::Tensor tensor_on(const c10::Storage& storage, const View& view) {
  const c10::DispatchKeySet backend(c10::computeDispatchKey(view.dtype, at::kStrided, storage.device()));
  at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), backend, c10::scalarTypeToTypeMeta(view.dtype));
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(view.sizes, view.strides, view.offset);
  if (view.is_conj) impl._set_conj(true);
  if (view.is_neg) impl._set_neg(true);
  if (view.is_number) impl.set_wrapped_number(true);
  return tensor;
}

std::size_t bytes_spanned(at::IntArrayRef sizes, at::IntArrayRef strides, std::size_t item_size, std::size_t offset) {
  return at::detail::computeStorageNbytes(sizes, strides, item_size, offset);
}

bool is_laid_out_like(const at::Tensor& one, const at::Tensor& other) {
  const at::IntArrayRef sizes = one.sizes();
  if (sizes != other.sizes()) return false;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 1 && one.strides()[dim] != other.strides()[dim]) return false;
  }
  return true;
}

at::Tensor number_tensor(const at::Scalar& number) { return at::native::wrapped_scalar_tensor(number); }

at::Tensor empty_on_cpu(at::IntArrayRef sizes, at::ScalarType dtype) { return at::detail::empty_cpu(sizes, dtype); }

c10::Storage allocate(std::size_t bytes, at::Device device) {
  const auto size = static_cast<std::int64_t>(bytes);
  if (device.is_cpu()) return {{}, size, c10::GetCPUAllocator(), /*resizable=*/true};
  return at::empty({size}, at::device(device).dtype(at::kByte)).storage();
}

c10::Storage borrowed(void* data, std::size_t bytes, at::Device device) {
  return {{}, bytes, c10::DataPtr(data, device)};
}

at::Tensor bytes_at(void* data, std::size_t bytes, at::Device device) {
  return tensor_on(borrowed(data, bytes, device), {.sizes = {static_cast<std::int64_t>(bytes)}, .strides = {1}});
}

c10::Storage loan_of(const c10::Storage& lender) {
  const auto release = [](void* storage) { delete static_cast<c10::Storage*>(storage); };
  return {{}, lender.nbytes(), c10::DataPtr(lender.mutable_data(), new c10::Storage(lender), release, lender.device())};
}

void end_loan(const c10::Storage& loan, const c10::Storage& copy) {
  loan.set_data_ptr_noswap(copy.set_data_ptr({nullptr, copy.device()}));
}

HollowStorage::HollowStorage(std::int64_t bytes, at::Device device, const char* explanation)
    : StorageImpl({}, bytes, c10::DataPtr(nullptr, device), nullptr, /*resizable=*/false) {
  release_data_and_set_meta_custom_data_ptr_error_msg_(explanation);
}

}  // namespace fulgur::detail
