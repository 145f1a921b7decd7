#include "optim/scaler.h"

#include <ATen/ATen.h>

#include "base/messages.h"
#include "optim/gradients.h"

namespace fulgur::detail {
namespace {

constexpr std::int64_t growth_interval = 2000;
/// Far from where a float overflows or the inverse does.
constexpr double greatest_scale = 0x1p100;

}  // namespace

bool GradientScaler::unscale(const std::vector<at::Tensor>& parameters, double factor) {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> gradients = gradient_elements(parameters);
  if (gradients.empty()) return true;
  const at::TensorOptions single = gradients[0].options().dtype(at::kFloat);
  at::Tensor found = at::zeros({1}, single);
  at::_amp_foreach_non_finite_check_and_unscale_(gradients, found, at::full({1}, factor, single));
  const bool finite = found.item<float>() == 0;
  good_steps_ = finite ? (good_steps_ + 1) % growth_interval : 0;
  if (good_steps_ == 0) scale_ = std::clamp(finite ? scale_ * 2 : scale_ / 2, 1 / greatest_scale, greatest_scale);
  return finite;
}

State GradientScaler::state_dict() const {
  return State::Dict{{"scale", scale_},
                     {"growth_factor", 2.0},
                     {"backoff_factor", 0.5},
                     {"growth_interval", growth_interval},
                     {"_growth_tracker", good_steps_}};
}

void GradientScaler::load_state_dict(const State& state) {
  scale_ = state.at("scale").as<double>();
  good_steps_ = state.at("_growth_tracker").as<std::int64_t>();
  require(scale_ > 0, "its gradient scale is {}.", scale_);
}

}  // namespace fulgur::detail
