#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// Enough of a tensor's values to compare them with others later. It waits for the device.
class Digest {
 public:
  explicit Digest(const at::Tensor& tensor);
  /// Where kernels repeat themselves, all bits must agree. Elsewhere, the two may differ by a hundredth of their norm
  /// or of `scale`.
  bool matches(const Digest& other, double scale = 0) const;
  double norm() const { return norm_; }

 private:
  std::optional<std::uint32_t> checksum_;
  double norm_ = 0;
};

}  // namespace fulgur::detail
