#include "device/precision.h"

#include <map>
#include <mutex>

#include <ATen/autocast_mode.h>
#include <torch/nn/module.h>

#include "libtorch/tensors.h"

namespace fulgur::detail {

namespace {

std::mutex wide_tensors_mutex;
/// A weak pointer keeps the address from being used again.
std::map<const void*, WeakTensor> wide_tensors;

bool stays_wide(const at::Tensor& tensor) {
  const std::scoped_lock lock(wide_tensors_mutex);
  return wide_tensors.contains(identity_of(tensor));
}

}  // namespace

void keep_wide(const at::Tensor& tensor) {
  const std::scoped_lock lock(wide_tensors_mutex);
  std::erase_if(wide_tensors, [](const auto& entry) { return entry.second.expired(); });
  wide_tensors.try_emplace(identity_of(tensor), tensor);
}

Autocast::Autocast(at::DeviceType device, std::optional<at::ScalarType> type)
    : device_(device),
      was_enabled_(at::autocast::is_autocast_enabled(device)),
      earlier_type_(at::autocast::get_autocast_dtype(device)) {
  at::autocast::set_autocast_enabled(device, type.has_value());
  if (type) at::autocast::set_autocast_dtype(device, *type);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, earlier_type_);
  at::autocast::clear_cache();
}

// The default type is global. Changing it only around steps, as Lightning does, would race with the loaders' threads.
PrecisionScope::PrecisionScope(Precision precision, at::DeviceType device)
    : device_(device), earlier_default_(c10::get_default_dtype()) {
  if (precision == Precision::True64) dtype_ = at::kDouble;
  if (precision == Precision::True16) dtype_ = at::kHalf;
  if (precision == Precision::TrueBf16) dtype_ = at::kBFloat16;
  if (precision == Precision::Mixed16) mixed_ = at::kHalf;
  if (precision == Precision::MixedBf16) mixed_ = at::kBFloat16;
  if (dtype_) c10::set_default_dtype(c10::scalarTypeToTypeMeta(*dtype_));
}

PrecisionScope::~PrecisionScope() {
  if (dtype_) c10::set_default_dtype(earlier_default_);
}

void PrecisionScope::weights_changed() const {
  if (mixed_) at::autocast::clear_cache();
}

at::Tensor PrecisionScope::convert(const at::Tensor& tensor) const {
  return dtype_ && tensor.is_floating_point() ? tensor.to(*dtype_) : tensor;
}

// Module::to would turn counters such as num_batches_tracked into floats too.
void PrecisionScope::convert(torch::nn::Module& module) const {
  if (!dtype_) return;
  const at::NoGradGuard no_grad;
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined() || !tensor.is_floating_point() || tensor.scalar_type() == *dtype_) continue;
      if (c10::elementSize(*dtype_) == 2 && stays_wide(tensor)) continue;
      tensor.mutable_grad().reset();
      tensor.set_data(convert(tensor));
    }
  }
}

}  // namespace fulgur::detail
