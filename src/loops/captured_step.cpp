#include "loops/captured_step.h"

#include "base/messages.h"
#include "data/batch_ops.h"
#include "loops/batch.h"

namespace fulgur::detail {

CapturedStep::CapturedStep(Run& run) : run_(run) {
  const TrainerOptions& options = run.options();
  if (!options.capture) return;
  if (!run.model.automatic_optimization()) {
    warn("capture: training_step is run as usual, because it steps the optimizers itself. Optimize automatically.");
  } else if (run.sharding) {
    warn("capture: training_step is run as usual, because the model is sharded.");
  } else if (options.detect_anomaly || options.audit_step) {
    warn("capture: training_step is run as usual, because {} has to see its ops. Unset that.",
         options.detect_anomaly ? "detect_anomaly" : "audit_step");
  } else {
    capture_.emplace(run.module(), run.device());
  }
}

// A step may treat the last batch in its own way. So that one just runs, and the one before it closes the epoch's
// replays with a check. A stream doesn't tell which that is.
StepCapture::Position CapturedStep::position() const {
  const Cursor& cursor = run_.trainer.cursor;
  const Step& step = run_.event.step;
  const bool is_known_last = step.batch_idx + 1 == step.num_batches;
  const bool ends_epoch = step.batch_idx + 2 == step.num_batches || step.is_last_batch;
  const bool ends_run = !cursor.accumulating() && (cursor.global_step + 1 == run_.options().max_steps);
  // Each epoch has its checks on other batches.
  const std::int64_t period =
      std::min(step.num_batches.value_or(StepCapture::check_interval), StepCapture::check_interval);
  const std::int64_t phase = cursor.epoch * (period % 37 == 0 ? 1 : 37) % period;
  return {.epoch = cursor.epoch,
          .batch = step.batch_idx,
          .global_step = cursor.global_step,
          .is_due = ends_epoch || ends_run,
          .is_sampled = step.batch_idx % StepCapture::check_interval == phase,
          .is_exempt = is_known_last,
          .loader = step.dataloader_idx};
}

StepResult CapturedStep::run_step() {
  const auto mixing = run_.settings.precision.mixing();
  const Loss loss = ModuleAccess::train_on(run_.model, run_.event.batch, run_.event.step);
  const at::Tensor& weight = ModuleAccess::weight_tensor_of(loss);
  return {loss.tensor(), weight.defined() ? std::nullopt : loss.weight(), weight};
}

void CapturedStep::confirm() {
  if (!capture_ || !capture_->is_unconfirmed()) return;
  const at::AutoGradMode with_grad(true);
  const ScopedValue shown(run_.event, {.batch = std::exchange(replayed_batch_, {}), .step = replayed_step_});
  run_.within(site::training_step, [&] { capture_->confirm(run_.event.batch, [&] { return run_step(); }); });
}

Loss CapturedStep::forward() {
  if (!capture_) return run_training_step(run_);
  auto [loss, weight, weight_tensor] = run_.within(
      site::training_step, [&] { return capture_->forward(run_.event.batch, position(), [&] { return run_step(); }); });
  replayed_batch_ = capture_->is_unconfirmed() ? run_.event.batch : AnyBatch();
  replayed_step_ = run_.event.step;
  if (replayed_batch_ && borrows_batches_)
    replayed_batch_ = map_tensors(replayed_batch_, [](const at::Tensor& tensor) { return tensor.clone(); });
  if (weight_tensor.defined()) return {std::move(loss), std::move(weight_tensor)};
  return weight ? Loss(std::move(loss), *weight) : Loss(std::move(loss));
}

void CapturedStep::release_memory() {
  if (capture_) capture_->release_memory();
}

}  // namespace fulgur::detail
