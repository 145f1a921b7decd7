#include "device/device_scalar.h"

#include <cmath>

#include <ATen/ATen.h>

#include "device/capabilities.h"

namespace fulgur::detail {
namespace {

bool are_on_host(const DeviceScalar& left, const DeviceScalar& right) {
  return !left.on_device().defined() && !right.on_device().defined();
}

}  // namespace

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
DeviceScalar DeviceScalar::on_either_device(const DeviceScalar& left, const DeviceScalar& right,
                                            at::Tensor (*op)(const at::Tensor&, const at::Tensor&)) {
  const at::Tensor& like = left.tensor_.defined() ? left.tensor_ : right.tensor_;
  return DeviceScalar(
      op(left.as_tensor(like.device(), like.scalar_type()), right.as_tensor(like.device(), like.scalar_type())));
}

DeviceScalar operator+(const DeviceScalar& left, const DeviceScalar& right) {
  return are_on_host(left, right) ? left.number_ + right.number_
                                  : DeviceScalar::on_either_device(left, right, at::operator+);
}

DeviceScalar operator*(const DeviceScalar& left, const DeviceScalar& right) {
  return are_on_host(left, right) ? left.number_ * right.number_ : DeviceScalar::on_either_device(left, right, at::mul);
}

DeviceScalar operator/(const DeviceScalar& left, const DeviceScalar& right) {
  return are_on_host(left, right) ? left.number_ / right.number_ : DeviceScalar::on_either_device(left, right, at::div);
}

DeviceScalar DeviceScalar::is_zero() const {
  return tensor_.defined() ? DeviceScalar((tensor_ == 0).to(tensor_.scalar_type()))
                           : DeviceScalar(number_ == 0 ? 1 : 0);
}

DeviceScalar DeviceScalar::combined(const DeviceScalar& other, Reduce reduce) const {
  if (reduce == Reduce::Mean || reduce == Reduce::Sum) return *this + other;
  if (!are_on_host(*this, other))
    return on_either_device(*this, other, reduce == Reduce::Min ? at::minimum : at::maximum);
  if (std::isnan(other.number_)) return other;
  return reduce == Reduce::Min ? std::min(number_, other.number_) : std::max(number_, other.number_);
}

}  // namespace fulgur::detail
