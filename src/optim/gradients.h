#pragma once

#include <vector>

#include <fulgur/optim/optimizer.h>

#include "device/device_scalar.h"

namespace fulgur::detail {

std::vector<at::Tensor> parameters_of(const optim::Optimizer& optimizer);

/// The elements of those gradients that `parameters` have, as tensors that can be changed in place.
std::vector<at::Tensor> gradient_elements(const std::vector<at::Tensor>& parameters);

void multiply_gradients(const std::vector<at::Tensor>& parameters, const DeviceScalar& factor);

}  // namespace fulgur::detail
