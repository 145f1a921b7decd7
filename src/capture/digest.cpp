#include "capture/digest.h"

#include <cmath>

#include <ATen/ATen.h>

#include "state/tree.h"

namespace fulgur::detail {

// A GPU's atomic sums come in any order.
Digest::Digest(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (tensor.is_cpu() || at::globalContext().deterministicAlgorithms()) {
    checksum_ = checksum_of({tensor});
  } else {
    norm_ = tensor.detach().to(at::promote_types(tensor.scalar_type(), at::kFloat)).norm().item<double>();
  }
}

bool Digest::matches(const Digest& other, double scale) const {
  if (!std::isfinite(norm_) || !std::isfinite(other.norm_)) return std::isfinite(norm_) == std::isfinite(other.norm_);
  return checksum_ == other.checksum_ && std::abs(norm_ - other.norm_) <= 0.01 * std::max(norm_, scale);
}

}  // namespace fulgur::detail
