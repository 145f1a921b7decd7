#pragma once

#include <fulgur/base/choices.h>
#include <fulgur/state/state.h>

namespace fulgur::detail {

/// A double that may still be on a device. Arithmetic stays there, and only `read` waits for it.
class DeviceScalar {
 public:
  DeviceScalar(double number = 0) : number_(number) {}

  /// A snapshot of a tensor with one element, without its graph.
  static DeviceScalar of(const at::Tensor& tensor);

  double read() const;

  /// The tensor, without dimensions; undefined if the host has the number.
  const at::Tensor& on_device() const { return tensor_; }

  /// Whether the host knows it to be `number`.
  bool is_known_as(double number) const { return !tensor_.defined() && number_ == number; }

  /// A tensor without dimensions. That waits only to bring the value from a device to the CPU.
  at::Tensor as_tensor(at::Device device, at::ScalarType type) const;

  /// A copy that may be read once the device has done all that it was given so far.
  DeviceScalar sent_to_host() const;

  /// The number or the tensor, without waiting. `State::as<double>` reads either.
  State state() const { return tensor_.defined() ? State(tensor_) : State(number_); }

  friend DeviceScalar operator+(const DeviceScalar& left, const DeviceScalar& right);
  friend DeviceScalar operator*(const DeviceScalar& left, const DeviceScalar& right);
  friend DeviceScalar operator/(const DeviceScalar& left, const DeviceScalar& right);

  /// 1 if it is 0, and otherwise 0.
  DeviceScalar is_zero() const;

  /// The sum, minimum or maximum of the two. NaN wins, as in PyTorch.
  DeviceScalar combined(const DeviceScalar& other, Reduce reduce) const;

 private:
  explicit DeviceScalar(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  using TensorOp = at::Tensor (*)(const at::Tensor&, const at::Tensor&);
  /// `host_op` of the two if the host has both, and otherwise `op` on a device.
  DeviceScalar with(const DeviceScalar& other, const auto& host_op, TensorOp op) const;

  mutable double number_ = 0;
  mutable at::Tensor tensor_;
};

}  // namespace fulgur::detail
