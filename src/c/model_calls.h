// `fulgur_predict` and `fulgur_vjp`, for both kinds of handle.
#pragma once

#include "c/borrowed_array.h"
#include "supervised/inference.h"

namespace fulgur::detail {

using Predict = c10::function_ref<void(Inference::Tensors inputs, ReplayedFunction::Receive receive)>;

/// Both write nothing unless all arrays fit. `device` is where an array `on_device` is.
void predict_into(ArrayList inputs, ArrayList outputs, at::Device device, Predict predict);
void vjp_into(ArrayList inputs, ArrayList output_gradients, ArrayList input_gradients, at::Device device,
              Inference& inference);

}  // namespace fulgur::detail
