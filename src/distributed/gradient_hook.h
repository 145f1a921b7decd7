#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// Has autograd `call` whenever it has added to the gradient of `parameter`. Returns what ends that.
std::function<void()> after_accumulation(const at::Tensor& parameter, std::function<void()> call);

}  // namespace fulgur::detail
