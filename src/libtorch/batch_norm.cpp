#include "libtorch/batch_norm.h"

#include <mutex>
#include <set>

#include <ATen/ops/batch_norm_native.h>
#include <torch/library.h>

namespace fulgur::detail {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

constinit thread_local const BatchNormOverride::Compute* current_override = nullptr;

at::Tensor offer_batch_norm(const at::Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                            const MaybeTensor& mean, const MaybeTensor& variance, bool training, double momentum,
                            double eps, bool cudnn_enabled) {
  const auto given = [](const MaybeTensor& tensor) { return tensor.value_or(at::Tensor()); };
  if (training && current_override) {
    if (auto output =
            (*current_override)({input, given(weight), given(bias), given(mean), given(variance), momentum, eps}))
      return *std::move(output);
  }
  // The very function that the dispatcher would have called.
  return at::native::batch_norm(input, weight, bias, mean, variance, training, momentum, eps, cudnn_enabled);
}

}  // namespace

BatchNormOverride::BatchNormOverride(Compute compute)
    : compute_(std::move(compute)), current_(current_override, &compute_) {}

bool BatchNormOverride::is_active() { return current_override != nullptr; }

// For good, since other threads may be in the op at any time.
void BatchNormOverride::cover(at::Device device) {
  static torch::Library library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  static std::set<c10::DispatchKey> keys;
  static std::mutex mutex;
  const c10::DispatchKey key = c10::getAutogradKeyFromBackend(
      c10::toBackendComponent(c10::computeDispatchKey(std::nullopt, at::kStrided, device)));
  const std::scoped_lock lock(mutex);
  if (keys.insert(key).second) library.impl("batch_norm", torch::dispatch(key, TORCH_FN(offer_batch_norm)));
}

}  // namespace fulgur::detail
