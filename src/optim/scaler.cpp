#include "optim/scaler.h"

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/kinds.h"
#include "device/streams.h"
#include "optim/gradients.h"

namespace fulgur::detail {
namespace {

constexpr double first_scale = 65536;
constexpr double growth_factor = 2;
constexpr double backoff_factor = 0.5;
constexpr std::int64_t growth_interval = 2000;
/// Far from where a float overflows or the inverse does.
constexpr double greatest_scale = 0x1p100;

}  // namespace

GradientScaler::GradientScaler(at::Device device)
    : scale_(at::full({}, first_scale, at::device(device).dtype(at::kFloat))),
      good_steps_(at::zeros({}, at::device(device).dtype(at::kInt))) {}

DeviceScalar GradientScaler::unscale(const std::vector<at::Tensor>& parameters, const DeviceScalar& factor) {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> gradients = gradient_elements(parameters);
  if (gradients.empty()) return 0;
  const at::Tensor overflowed = at::zeros_like(scale_);
  for (const std::vector<at::Tensor>& kind : by_kind(gradients)) {
    const at::Device device = kind[0].device();
    at::Tensor found = at::zeros({}, at::device(device).dtype(at::kFloat));
    at::_amp_foreach_non_finite_check_and_unscale_(kind, found, factor.as_tensor(device, at::kFloat));
    overflowed.clamp_min_(upload(found, overflowed.device()));
  }
  at::_amp_update_scale_(scale_, good_steps_, overflowed, growth_factor, backoff_factor, growth_interval);
  scale_.clamp_(1 / greatest_scale, greatest_scale);
  return DeviceScalar::of(overflowed);
}

State GradientScaler::state_dict() const {
  return State::Dict{{"scale", scale_.item<double>()},
                     {"growth_factor", growth_factor},
                     {"backoff_factor", backoff_factor},
                     {"growth_interval", growth_interval},
                     {"_growth_tracker", good_steps_.item<std::int64_t>()}};
}

void GradientScaler::load_state_dict(const State& state) {
  const auto scale = state.at("scale").as<double>();
  require(scale > 0, "its gradient scale is {}.", scale);
  scale_.fill_(scale);
  good_steps_.fill_(state.at("_growth_tracker").as<std::int64_t>() % growth_interval);
}

}  // namespace fulgur::detail
