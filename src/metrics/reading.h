#pragma once

#include <string_view>

#include <fulgur/metrics/log_options.h>
#include <fulgur/state/state.h>

namespace fulgur::detail {

/// Double, on a device that has it: MPS hasn't.
inline at::ScalarType widest_type(const at::Tensor& tensor) { return tensor.is_mps() ? at::kFloat : at::kDouble; }
inline at::Tensor widened(const at::Tensor& tensor) { return tensor.detach().to(widest_type(tensor)); }

/// A double that may still be on a device. Arithmetic stays there, and only `read` waits for it.
class Reading {
 public:
  Reading(double number = 0) : number_(number) {}

  /// A snapshot of `value` without its graph. Throws, naming `key`, if it isn't one real number.
  static Reading of(const LogValue& value, std::string_view key);

  double read() const;

  /// A copy that may be read once the device has done all that it was given so far.
  Reading sent_to_host() const;

  /// The number or the tensor, without waiting. `State::as<double>` reads either.
  State state() const { return tensor_.defined() ? State(tensor_) : State(number_); }

  Reading operator*(double factor) const;
  Reading operator/(double divisor) const;

  /// The sum, minimum or maximum of the two. NaN wins, as in PyTorch.
  Reading combined(const Reading& other, Reduce reduce) const;

 private:
  explicit Reading(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  mutable double number_ = 0;
  mutable at::Tensor tensor_;
};

}  // namespace fulgur::detail
