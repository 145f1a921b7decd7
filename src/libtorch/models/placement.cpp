#include "libtorch/models/placement.h"

#include <algorithm>
#include <limits>

#include "libtorch/interceptor.h"

namespace fulgur::detail {

void ModelPlacement::add_weight(const at::Tensor& weight, at::Device in_file) {
  if (followed_.defined() || !weight.is_floating_point()) return;
  followed_ = weight;
  file_device_ = in_file;
  dtype_ = file_dtype_ = weight.scalar_type();
}

void ModelPlacement::add_constant(std::shared_ptr<at::Tensor> constant, bool stays_wide) {
  const at::ScalarType in_file = (*constant).scalar_type();
  constants_.push_back({std::move(constant), in_file, stays_wide});
}

bool ModelPlacement::update(const std::vector<at::Tensor>& inputs) {
  const auto given = std::ranges::find_if(inputs, [](const at::Tensor& input) { return input.defined(); });
  at::Device device = given == inputs.end() ? device_ : given->device();
  if (followed_.defined()) device = followed_.device();
  const at::ScalarType floating = followed_.defined() ? followed_.scalar_type() : dtype_;
  if (device == device_ && floating == dtype_) return false;
  device_ = device;
  dtype_ = floating;
  // This is no part of the step, and training has to be able to use the tensors even if an evaluation comes first.
  const Interceptor::Pause unseen;
  const c10::InferenceMode ordinary_tensors(false);
  for (const auto& [tensor, in_file, stays_wide] : constants_)
    *tensor = tensor->to(device_, stays_wide ? wide_dtype(in_file) : dtype(in_file));
  return true;
}

bool is_float_extreme(double number) { return std::abs(number) == std::numeric_limits<float>::max(); }

double clamped_to(at::ScalarType dtype, double number) {
  if (dtype != at::kHalf && dtype != at::kBFloat16) return number;
  const double largest = dtype == at::kHalf ? static_cast<double>(std::numeric_limits<at::Half>::max())
                                            : static_cast<double>(std::numeric_limits<at::BFloat16>::max());
  return std::clamp(number, -largest, largest);
}

}  // namespace fulgur::detail
