#include "loops/gradient_exchange.h"

#include <array>

#include "base/messages.h"

namespace fulgur::detail {

void GradientExchange::during(const std::function<void()>& backward, bool allow_unused) {
  averager_.begin();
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
  std::array<float, GradientAverager::rider_count> riders{};
  const Consensus::Words words = std::span(riders).first<Consensus::word_count>();
  consensus_.speak(words);
  riders.back() = static_cast<float>(weight_);
  averager_.finish(riders);
  weight_ = riders.back() / static_cast<double>(ranks_);
  consensus_.hear(words);
  is_due_ = false;
}

}  // namespace fulgur::detail
