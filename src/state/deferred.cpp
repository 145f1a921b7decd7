#include "state/deferred.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr const char* unreadable =
    "This tensor is sharded, and has no memory of its own. During a call of the Trainer or within "
    "Trainer::init_module, all ranks can use it in ops, or copy it with fulgur::full_tensor.";

}  // namespace

Deferred::Layout Deferred::Layout::of(const at::Tensor& tensor) {
  if (!tensor.is_non_overlapping_and_dense()) return contiguous(tensor.scalar_type(), tensor.sizes());
  return {tensor.scalar_type(), tensor.sizes().vec(), tensor.strides().vec()};
}

Deferred::Layout Deferred::Layout::contiguous(at::ScalarType dtype, at::IntArrayRef sizes) {
  return {dtype, sizes.vec(), at::IntArrayRef(c10::contiguous_strides(sizes)).vec()};
}

Deferred::Deferred(Layout whole, at::Device device)
    : HollowStorage(c10::multiply_integers(whole.sizes) * static_cast<std::int64_t>(c10::elementSize(whole.dtype)),
                    device, unreadable),
      layout(std::move(whole)) {}

at::Tensor Deferred::all_of(const c10::intrusive_ptr<Deferred>& storage) {
  const auto& [dtype, sizes, strides] = storage->layout;
  return tensor_on(c10::Storage(storage), {.dtype = dtype,
                                           .sizes = at::DimVector(sizes.begin(), sizes.end()),
                                           .strides = at::DimVector(strides.begin(), strides.end())});
}

bool Deferred::is_all(const at::Tensor& tensor) const {
  bool is_alike = tensor.scalar_type() == layout.dtype && tensor.sizes().equals(layout.sizes) &&
                  tensor.storage_offset() == 0 && !tensor.is_conj() && !tensor.is_neg();
  for (std::int64_t dim = 0; is_alike && dim < tensor.dim(); ++dim)
    is_alike = tensor.size(dim) == 1 || tensor.stride(dim) == layout.strides[dim];
  return is_alike;
}

at::Tensor viewed_in(const at::Tensor& values, const at::Tensor& view) {
  return tensor_on(values.storage(), view_of(view));
}

at::Tensor fetched(const at::Tensor& tensor) {
  Deferred* const storage = Deferred::of(tensor);
  return storage ? viewed_in(storage->fetch(), tensor) : tensor;
}

constinit thread_local ShardedStorage::Gatherer* ShardedStorage::Gatherer::current = nullptr;

ShardedStorage::ShardedStorage(std::string what, Layout whole, Split part, const at::Tensor& own)
    : Deferred(std::move(whole), own.device()), name(std::move(what)), split(part), rows(own.contiguous()) {}

at::Tensor ShardedStorage::cut(std::string name, const at::Tensor& whole, Split split) {
  const c10::InferenceMode ordinary_tensors(false);
  return make<ShardedStorage>(std::move(name), Layout::of(whole), split,
                              split.part_of(whole.detach()).clone(at::MemoryFormat::Contiguous));
}

at::Tensor ShardedStorage::fetch() {
  require(Gatherer::current != nullptr, "{}", unreadable);
  require(Gatherer::current->split() == split,
          "Trainer: {} was sharded over {} ranks, and this Trainer shards over {}. Go by way of a checkpoint.", name,
          split.count, Gatherer::current->split().count);
  return Gatherer::current->gather(*this);
}

}  // namespace fulgur::detail
