#include "capture/recording.h"

#include <algorithm>
#include <bit>

namespace fulgur::detail {
namespace {

/// Null if it can't be found.
const c10::StorageImpl* storage_of_external(const Buffer& buffer) {
  if (buffer.tensors.empty()) return buffer.storage->expired() ? nullptr : buffer.storage->_unsafe_get_target();
  const c10::StorageImpl* first = buffer.tensors.front().storage();
  const auto has_it = [&](const ExternalTensor& seen) { return seen.storage() == first; };
  return std::all_of(buffer.tensors.begin() + 1, buffer.tensors.end(), has_it) ? first : nullptr;
}

}  // namespace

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

c10::Storage borrowed(void* data, std::size_t bytes, at::Device device) {
  return {{}, bytes, c10::DataPtr(data, device)};
}

at::Tensor bytes_at(void* data, std::size_t bytes, at::Device device) {
  return tensor_on(borrowed(data, bytes, device), {.sizes = {static_cast<std::int64_t>(bytes)}, .strides = {1}});
}

ExternalTensor::ExternalTensor(const at::Tensor& tensor)
    : tensor_(tensor.getIntrusivePtr()), layout_(view_of(tensor, 0)), requires_grad_(tensor.requires_grad()) {}

const c10::StorageImpl* ExternalTensor::storage() const {
  if (is_gone()) return nullptr;
  const c10::TensorImpl& tensor = *tensor_._unsafe_get_target();
  const bool is_alike = tensor.requires_grad() == requires_grad_ && tensor.dtype() == layout_.dtype &&
                        tensor.sizes().equals(layout_.sizes) && tensor.strides().equals(layout_.strides) &&
                        tensor.storage_offset() == layout_.offset;
  return is_alike ? tensor.unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

std::vector<View> Entry::views() const {
  std::vector<View> all;
  for (const std::vector<Operand>* operands : {&arguments, &results}) {
    for (const Operand& operand : *operands)
      std::ranges::copy_if(operand.views, std::back_inserter(all), &View::is_defined);
  }
  return all;
}

bool Guard::holds() const { return std::bit_cast<std::uint64_t>(read()) == std::bit_cast<std::uint64_t>(value); }

bool locate(const Recording& recording, std::span<const at::Tensor> batch, Addresses& addresses) {
  addresses.resize(recording.buffers.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const Buffer& buffer = recording.buffers[i];
    if (buffer.kind == Buffer::Kind::Batch) addresses[i] = batch[buffer.batch_index].data_ptr();
    if (buffer.kind == Buffer::Kind::Constant) addresses[i] = buffer.contents.data_ptr();
    if (buffer.kind != Buffer::Kind::External) continue;
    const c10::StorageImpl* storage = storage_of_external(buffer);
    if (storage == nullptr || storage->device() != buffer.device) return false;
    addresses[i] = storage->data_ptr().get();
    std::ranges::for_each(buffer.tensors, &ExternalTensor::count_owners);
  }
  return true;
}

bool is_obsolete(const Recording& recording) {
  return std::ranges::any_of(recording.buffers, [](const Buffer& buffer) {
    if (buffer.kind != Buffer::Kind::External) return false;
    return buffer.tensors.empty() ? buffer.storage->expired()
                                  : std::ranges::any_of(buffer.tensors, &ExternalTensor::is_gone);
  });
}

}  // namespace fulgur::detail
