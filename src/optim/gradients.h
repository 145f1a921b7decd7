#pragma once

#include <span>
#include <string>
#include <vector>

#include <fulgur/optim/optimizer.h>

#include "device/device_scalar.h"

namespace fulgur::detail {

std::vector<at::Tensor> parameters_of(const optim::Optimizer& optimizer);

/// The elements of those gradients that `parameters` have, as tensors that can be changed in place.
std::vector<at::Tensor> gradient_elements(const std::vector<at::Tensor>& parameters);

void multiply_gradients(const std::vector<at::Tensor>& parameters, const DeviceScalar& factor);

/// 1 if any of them has NaN or infinity, and otherwise 0. It doesn't wait for their device.
DeviceScalar has_nonfinite_gradients(const std::vector<at::Tensor>& parameters);

/// LibTorch may leave two parameters' gradients in the same memory, as for `a + cat({b, c})`. Accumulating or clipping
/// would then change that twice. This copies one of the two.
void separate_gradients(std::span<const std::pair<std::string, at::Tensor>> parameters);

}  // namespace fulgur::detail
