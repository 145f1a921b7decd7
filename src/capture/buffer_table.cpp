#include "capture/buffer_table.h"

#include <algorithm>

#include <ATen/ATen.h>

namespace fulgur::detail {
namespace {

/// Copying more than this of each borrowed tensor, in case it is gone after the step, would double a mapped model.
constexpr std::size_t most_bytes_borrowed = 1U << 20U;

std::size_t start_of(const at::Tensor& tensor) { return tensor.storage_offset() * tensor.itemsize(); }

std::size_t end_of(const at::Tensor& tensor) {
  return bytes_spanned(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
}

void check_is_dense(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized() || tensor.is_meta() ||
      tensor._is_zerotensor() || !tensor.has_storage())
    throw Unreplayable("it has a tensor that isn't dense, such as a sparse gradient. Use dense tensors");
}

}  // namespace

BufferTable::BufferTable(std::vector<Buffer>& buffers, std::span<const at::Tensor> batch) : buffers_(buffers) {
  for (std::size_t index = 0; index < batch.size(); ++index) {
    const at::Tensor& tensor = batch[index];
    check_is_dense(tensor);
    if (tensor.requires_grad())
      throw Unreplayable("a tensor of the batch needs a gradient. Detach it, or compute it in the step");
    const bool is_new = find(tensor) < 0;
    const int id = is_new ? add(Buffer::Kind::Batch, tensor) : find(tensor);
    Tracking& tracking = tracking_[id];
    const std::size_t end = std::max(end_of(tensor), is_new ? 0 : tracking.start + buffers_[id].bytes);
    if (is_new || start_of(tensor) < tracking.start) {
      tracking.start = start_of(tensor);
      buffers_[id].batch_index = index;
      addresses_[id] = tensor.data_ptr();
    }
    buffers_[id].bytes = end - std::min(end, tracking.start);
  }
}

int BufferTable::find(const at::Tensor& tensor) const {
  const auto found = by_storage_.find(identity_of(tensor.storage()));
  return found == by_storage_.end() ? -1 : found->second;
}

int BufferTable::add(Buffer::Kind kind, const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  const Buffer& buffer =
      buffers_.emplace_back(Buffer{.kind = kind, .device = tensor.device(), .bytes = storage.nbytes()});
  tracking_.push_back({.storage = WeakStorage(storage),
                       .held = buffer.is_temporary() ? c10::Storage() : storage,
                       .is_filled = kind != Buffer::Kind::Empty});
  addresses_.push_back(buffer.is_temporary() ? nullptr : storage.mutable_data());
  return by_storage_[identity_of(storage)] = static_cast<int>(buffers_.size()) - 1;
}

View BufferTable::describe(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  check_is_dense(tensor);
  int id = find(tensor);
  if (id < 0) {
    id = add(Buffer::Kind::External, tensor);
    // The memory of from_blob may be gone before the step is over.
    if (!tensor.storage().allocator() && buffers_[id].bytes <= most_bytes_borrowed) buffers_[id].contents = copy_of(id);
  }
  Buffer& buffer = buffers_[id];
  View view = view_of(tensor, id);
  if (buffer.kind == Buffer::Kind::External) {
    if (const ExternalTensor seen(tensor); std::ranges::count(buffer.tensors, seen) == 0)
      buffer.tensors.push_back(seen);
  }
  if (buffer.kind == Buffer::Kind::Empty) buffer.bytes = std::max(buffer.bytes, tensor.storage().nbytes());
  const std::size_t start = tracking_[id].start;
  if (tensor.numel() == 0) return view.offset = 0, view;
  if (start_of(tensor) < start || start % tensor.itemsize() != 0 || end_of(tensor) > start + buffer.bytes) {
    throw Unreplayable(buffer.kind == Buffer::Kind::Batch
                           ? "it uses other parts of the tensor that the batch is a slice of. Clone the batch"
                           : "it makes a tensor larger in place. Make the tensor at its full size");
  }
  view.offset -= static_cast<std::int64_t>(start / tensor.itemsize());
  return view;
}

View BufferTable::describe_result(const at::Tensor& tensor, Buffer::Kind kind, std::size_t first_new) {
  if (!tensor.defined()) return {};
  check_is_dense(tensor);
  const int id = find(tensor) < 0 ? add(kind, tensor) : find(tensor);
  return std::cmp_less(id, first_new) ? View() : view_of(tensor, id);
}

void BufferTable::add_seed(const at::Tensor& seed) { add(Buffer::Kind::Seed, seed); }

bool BufferTable::is_own(const at::Tensor& tensor) const {
  const int id = tensor.has_storage() ? find(tensor) : -1;
  return id >= 0 && buffers_[id].kind != Buffer::Kind::External;
}

at::Tensor BufferTable::copy_of(int buffer) const {
  auto* data = static_cast<std::byte*>(tracking_[buffer].storage.lock().mutable_data());
  return bytes_at(data + tracking_[buffer].start, buffers_[buffer].bytes, buffers_[buffer].device).clone();
}

void BufferTable::note_write(const View& view) {
  if (!view.is_defined()) return;
  Buffer& buffer = buffers_[view.buffer];
  tracking_[view.buffer].is_filled = true;
  if (buffer.is_temporary() || buffer.written) return;
  buffer.written = view;
  originals_[view.buffer] = copy_of(view.buffer);
}

// What no op has written to was filled by hand, as torch::tensor does it.
void BufferTable::note_read(const View& view) {
  if (!view.is_defined() || std::exchange(tracking_[view.buffer].is_filled, true)) return;
  Buffer& buffer = buffers_[view.buffer];
  buffer.kind = Buffer::Kind::Constant;
  buffer.contents = copy_of(view.buffer);
}

void BufferTable::let_go(const View& view) {
  if (view.is_defined()) tracking_[view.buffer].may_outlive = true;
}

void BufferTable::finish() {
  for (int id = 0; id < std::ssize(buffers_); ++id) {
    Buffer& buffer = buffers_[id];
    const Tracking& tracking = tracking_[id];
    if (buffer.kind == Buffer::Kind::External) settle_external(id);
    if (buffer.kind == Buffer::Kind::Constant) addresses_[id] = buffer.contents.data_ptr();
    if (!tracking.held && !tracking.may_outlive && !tracking.storage.expired()) {
      throw Unreplayable(
          "it keeps a tensor that it has made, which a replay would leave as it was. Copy the value into a buffer of "
          "the module with copy_, or log it");
    }
    if (buffer.written && (buffer.kind == Buffer::Kind::Constant || buffer.kind == Buffer::Kind::Seed))
      throw Unreplayable("it changes a tensor in place that was filled by hand or by autograd. Change a clone of it");
  }
}

// Of the tensors that have shown it, only those that outlive the step can be looked for in another.
void BufferTable::settle_external(int id) {
  Buffer& buffer = buffers_[id];
  std::erase_if(buffer.tensors, [](const ExternalTensor& seen) { return seen.is_gone(); });
  const c10::Storage& storage = tracking_[id].held;
  const auto has_it = [&](const ExternalTensor& seen) { return seen.storage().is_alias_of(storage); };
  if (!std::ranges::all_of(buffer.tensors, has_it))
    throw Unreplayable(
        "it gives a tensor of the module other memory, another shape or another requires_grad. Change its values with "
        "copy_");
  if (storage.use_count() > 1) {
    buffer.contents.reset();
    buffer.storage.emplace(storage);
    return;
  }
  if (!buffer.contents.defined() && !storage.allocator())
    throw Unreplayable("it makes a large tensor with from_blob. Make that once, and keep it in the module");
  buffer.kind = Buffer::Kind::Constant;
  if (!buffer.contents.defined()) buffer.contents = copy_of(id);
}

}  // namespace fulgur::detail
