#include <fulgur/callbacks/gradient_accumulation_scheduler.h>

#include "base/messages.h"

namespace fulgur {
namespace {

constexpr std::string_view gradient_accumulation_scheduler = "GradientAccumulationScheduler";

}  // namespace

GradientAccumulationScheduler::GradientAccumulationScheduler(Options options) : options_(std::move(options)) {
  detail::require(!options_.scheduling.empty(), "{}: scheduling is empty. Give pairs of epoch and batch count.",
                  gradient_accumulation_scheduler);
  for (const auto& [epoch, batches] : options_.scheduling) {
    detail::require_at_least(gradient_accumulation_scheduler, "an epoch", epoch, 0);
    detail::require_at_least(gradient_accumulation_scheduler, "a batch count", batches, 1);
  }
  options_.scheduling.emplace(0, 1);
}

void GradientAccumulationScheduler::on_fit_start(Context& context, const Event&) {
  detail::require(context.options().accumulate_grad_batches == 1,
                  "{}: the Trainer's accumulate_grad_batches is set too. Use one or the other.",
                  gradient_accumulation_scheduler);
}

void GradientAccumulationScheduler::on_train_epoch_start(Context& context, const Event&) {
  context.set_accumulate_grad_batches(std::prev(options_.scheduling.upper_bound(context.current_epoch()))->second);
}

}  // namespace fulgur
