#include "metrics/reading.h"

#include <cmath>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"

namespace fulgur::detail {

Reading Reading::of(const LogValue& value, std::string_view key) {
  if (value.number_) return *value.number_;
  const at::Tensor& tensor = value.tensor_;
  require(tensor.defined(), "log: the tensor for {:?} is undefined. Log a tensor that has a value.", key);
  require(tensor.numel() == 1,
          "log: the tensor for {:?} has the shape {}, but only one number can be logged. Reduce it, as with mean().",
          key, tensor.sizes());
  require(!tensor.is_complex(), "log: the tensor for {:?} is complex. Log its abs(), or its two parts.", key);
  if (tensor.is_cpu()) return tensor.item<double>();
  return Reading(tensor.detach().reshape({}).to(widest_type(tensor), false, /*copy=*/true));
}

double Reading::read() const {
  if (tensor_.defined()) {
    number_ = tensor_.item<double>();
    tensor_.reset();
  }
  return number_;
}

Reading Reading::sent_to_host() const {
  return tensor_.defined() ? Reading(tensor_.to(tensor_.options().device(at::kCPU), /*non_blocking=*/true)) : *this;
}

Reading Reading::operator*(double factor) const {
  return tensor_.defined() ? Reading(tensor_ * factor) : Reading(number_ * factor);
}

Reading Reading::operator/(double divisor) const {
  return tensor_.defined() ? Reading(tensor_ / divisor) : Reading(number_ / divisor);
}

Reading Reading::combined(const Reading& other, Reduce reduce) const {
  if (!tensor_.defined() && !other.tensor_.defined()) {
    if (reduce == Reduce::Mean || reduce == Reduce::Sum || std::isnan(other.number_)) return number_ + other.number_;
    return reduce == Reduce::Min ? std::min(number_, other.number_) : std::max(number_, other.number_);
  }
  if (!tensor_.defined()) return other.combined(*this, reduce);
  const at::Tensor right = other.tensor_.defined() ? other.tensor_ : at::full_like(tensor_, other.number_);
  if (reduce == Reduce::Mean || reduce == Reduce::Sum) return Reading(tensor_ + right);
  return Reading(reduce == Reduce::Min ? at::minimum(tensor_, right) : at::maximum(tensor_, right));
}

}  // namespace fulgur::detail
