#include "parallel/gradient_exchange.h"

#include <array>

#include "base/messages.h"
#include "device/capabilities.h"
#include "distributed/access.h"

namespace fulgur::detail {

GradientExchange::GradientExchange(const Group& group, const GradientSource& source, const TrainerOptions& options,
                                   Consensus& consensus, bool sends_early)
    : group_(group),
      averager_(group, source.parameters),
      consensus_(consensus),
      weight_(source.loss_weight),
      is_manual_(!source.automatic_optimization),
      allows_unused_(is_manual_ || options.find_unused_parameters),
      sends_early_(sends_early) {
  if (options.sync_batchnorm) sync_batch_norm_.emplace(group, source.module);
}

void GradientExchange::add_parameters(const NamedTensors& added) {
  adopt_rank_zeros(group_, added);
  averager_.add(added);
}

void GradientExchange::backward(c10::function_ref<void()> pass, bool is_last) {
  if (!is_last) return pass();
  // Buckets have no envelope, so a rank that leaves a backward pass out would only show as a timeout.
  if (is_manual_) meet(group_, "manual_backward");
  if (sends_early_) averager_.begin();
  pass();
  if (!allows_unused_) check_all_used();
  average();
}

void GradientExchange::finish() {
  if (is_due_ || averager_.has_local_gradients()) average();
}

// A manual module may go for any number of batches without averaging gradients.
void GradientExchange::agree() { is_manual_ ? consensus_.reach() : consensus_.reach_if_announced(); }

void GradientExchange::check_all_used() const {
  const std::vector<std::string> unused = averager_.unused();
  if (unused.empty()) return;
  fail(
      "Trainer: the loss doesn't depend on {} of the parameters: {}. If that is intended, set "
      "find_unused_parameters, or turn their requires_grad off.",
      unused.size(), some_of(unused, 5));
}

void GradientExchange::average() {
  std::array<float, GradientAverager::extra_count> extras{};
  const Consensus::Summary summary = std::span(extras).first<Consensus::summary_size>();
  consensus_.write_summary(summary);
  float& host_weight = extras[Consensus::summary_size];
  float& weights_on_devices = extras[Consensus::summary_size + 1];
  weight_.on_device().defined() ? weights_on_devices = 1 : host_weight = static_cast<float>(weight_.read());
  averager_.finish(extras);
  weight_ = (weights_on_devices > 0 ? sum_on_device(weight_) : host_weight) / static_cast<double>(group_.size());
  consensus_.read_summary(summary);
  is_due_ = false;
}

DeviceScalar GradientExchange::sum_on_device(const DeviceScalar& own) const {
  Channel& channel = GroupAccess::channel(group_);
  const at::Tensor sum = own.as_tensor(channel.device(), widest_type(channel.device())).clone();
  channel.start_reduce(sum, Reduce::Sum).wait();
  return DeviceScalar::of(sum);
}

}  // namespace fulgur::detail
