#include "device/device_scalar.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include <ATen/ATen.h>

#include "device/capabilities.h"

namespace fulgur::detail {

DeviceScalar DeviceScalar::of(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor.item<double>();
  return DeviceScalar(tensor.detach().reshape({}).to(widest_type(tensor.device()), false, /*copy=*/true));
}

double DeviceScalar::read() const {
  if (tensor_.defined()) {
    number_ = tensor_.item<double>();
    tensor_.reset();
  }
  return number_;
}

at::Tensor DeviceScalar::as_tensor(at::Device device, at::ScalarType type) const {
  return tensor_.defined() ? tensor_.to(device, type) : at::full({}, number_, at::device(device).dtype(type));
}

DeviceScalar DeviceScalar::sent_to_host() const {
  return tensor_.defined() ? DeviceScalar(tensor_.to(tensor_.options().device(at::kCPU), /*non_blocking=*/true))
                           : *this;
}

// A number becomes a tensor too, since CUDA divides by a number by multiplying with its inverse. The result would then
// depend on where a value happens to be, as it is on the host after a resume.
DeviceScalar DeviceScalar::with(const DeviceScalar& other, const auto& host_op, TensorOp op) const {
  const at::Tensor& like = tensor_.defined() ? tensor_ : other.tensor_;
  if (!like.defined()) return host_op(number_, other.number_);
  return DeviceScalar(
      op(as_tensor(like.device(), like.scalar_type()), other.as_tensor(like.device(), like.scalar_type())));
}

DeviceScalar operator+(const DeviceScalar& left, const DeviceScalar& right) {
  return left.with(right, std::plus(), at::operator+);
}

DeviceScalar operator*(const DeviceScalar& left, const DeviceScalar& right) {
  return left.with(right, std::multiplies(), at::mul);
}

DeviceScalar operator/(const DeviceScalar& left, const DeviceScalar& right) {
  return left.with(right, std::divides(), at::div);
}

DeviceScalar DeviceScalar::is_zero() const {
  return tensor_.defined() ? DeviceScalar((tensor_ == 0).to(tensor_.scalar_type()))
                           : DeviceScalar(number_ == 0 ? 1 : 0);
}

DeviceScalar DeviceScalar::combined(const DeviceScalar& other, Reduce reduce) const {
  if (reduce == Reduce::Mean || reduce == Reduce::Sum) return *this + other;
  if (!tensor_.defined() && !other.tensor_.defined() && std::isnan(other.number_)) return other;
  return reduce == Reduce::Min ? with(other, std::ranges::min, at::minimum)
                               : with(other, std::ranges::max, at::maximum);
}

}  // namespace fulgur::detail
