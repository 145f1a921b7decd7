#include "loops/gradient_exchange.h"

#include <array>

#include "base/messages.h"
#include "device/capabilities.h"
#include "distributed/access.h"

namespace fulgur::detail {

void GradientExchange::during(const std::function<void()>& backward, bool allow_unused) {
  if (overlaps_) averager_.begin();
  backward();
  if (std::vector<std::string> unused = allow_unused ? std::vector<std::string>() : averager_.unused();
      !unused.empty()) {
    const std::size_t count = unused.size();
    unused.resize(std::min<std::size_t>(count, 5));
    fail(
        "Trainer: the loss doesn't depend on {} of the parameters: {}{}. If that is intended, set "
        "find_unused_parameters, or turn their requires_grad off.",
        count, join(unused), count > unused.size() ? ", ..." : "");
  }
  finish();
}

void GradientExchange::complete() {
  if (is_due_ || averager_.has_local_gradients()) finish();
}

void GradientExchange::finish() {
  std::array<float, GradientAverager::extra_count> extras{};
  const Consensus::Words words = std::span(extras).first<Consensus::word_count>();
  consensus_.speak(words);
  float& host_weight = extras[Consensus::word_count];
  float& weights_on_devices = extras[Consensus::word_count + 1];
  weight_.on_device().defined() ? weights_on_devices = 1 : host_weight = static_cast<float>(weight_.read());
  averager_.finish(extras);
  weight_ = (weights_on_devices > 0 ? sum_on_device(weight_) : host_weight) / static_cast<double>(group_.size());
  consensus_.hear(words);
  is_due_ = false;
}

DeviceScalar GradientExchange::sum_on_device(const DeviceScalar& own) const {
  Channel& channel = GroupAccess::channel(group_);
  const at::Tensor sum = own.as_tensor(channel.device(), widest_type(channel.device())).clone();
  channel.start_reduce(sum, Reduce::Sum).wait();
  return DeviceScalar::of(sum);
}

}  // namespace fulgur::detail
