#include "capture/recording.h"

#include <algorithm>
#include <bit>

namespace fulgur::detail {
namespace {

/// Null if it can't be found.
c10::Storage storage_of_external(const Buffer& buffer) {
  if (buffer.tensors.empty()) return buffer.storage->lock();
  c10::Storage first = buffer.tensors.front().storage();
  const auto has_it = [&](const ExternalTensor& seen) { return seen.storage().is_alias_of(first); };
  return std::all_of(buffer.tensors.begin() + 1, buffer.tensors.end(), has_it) ? std::move(first) : c10::Storage();
}

}  // namespace

ExternalTensor::ExternalTensor(const at::Tensor& tensor)
    : tensor_(tensor), layout_(view_of(tensor)), requires_grad_(tensor.requires_grad()) {}

c10::Storage ExternalTensor::storage() const {
  if (is_gone()) return {};
  const at::Tensor tensor = tensor_.lock();
  const bool is_alike = tensor.defined() && tensor.requires_grad() == requires_grad_ &&
                        tensor.dtype() == layout_.dtype && tensor.sizes().equals(layout_.sizes) &&
                        tensor.strides().equals(layout_.strides) && tensor.storage_offset() == layout_.offset;
  return is_alike ? tensor.storage() : c10::Storage();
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
    const c10::Storage storage = storage_of_external(buffer);
    if (!storage || storage.device() != buffer.device) return false;
    addresses[i] = storage.data_ptr().get();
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
