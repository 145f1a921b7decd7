#include "parallel/replicated.h"

#include "base/random.h"
#include "device/random_state.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "parallel/gradient_exchange.h"

namespace fulgur::detail {

Replicated::Replicated(const TrainerOptions& options, Group group, at::Device device)
    : SingleProcess(device), group_(std::move(group)), options_(options) {
  ranks_ = {.first = group_.rank(), .total = group_.size()};
}

std::unique_ptr<GradientReducer> Replicated::attach(const Trainee& trainee, Consensus& consensus) {
  share_model(trainee);
  return std::make_unique<GradientExchange>(group_, trainee, options_, consensus);
}

void Replicated::start_ranks(const Module& /*module*/) {
  const std::uint64_t key = key_of_streams();
  if (ranks_.first != 0) branch_random_state(derive_seed(key, ranks_.first));
}

Group Replicated::replay(Code code) {
  code();
  return group_;
}

void Replicated::finish_training(const Module& module) { share(distinct_buffers(module)); }

void Replicated::share_weights(const Module& module) { share(distinct_parameters(module)); }

void Replicated::evaluate(const Module& module, Code code) {
  const BorrowedBuffers buffers(group_, module);
  code();
}

// A resumed rank gets its own buffers back later.
void Replicated::share_model(const Trainee& trainee) const {
  if (group_.size() > 1) GroupAccess::channel(group_).share_memory();
  NamedTensors all = trainee.parameters;
  std::ranges::move(distinct_buffers(trainee.module), std::back_inserter(all));
  share(all);
}

std::uint64_t Replicated::key_of_streams() const {
  return from_rank_zero(group_, "the start of training", peek_random());
}

void Replicated::share(const NamedTensors& tensors) const {
  check_alike(group_, tensors);
  copy_from_rank_zero(group_, tensors);
}

}  // namespace fulgur::detail
