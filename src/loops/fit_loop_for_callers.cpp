// The side of the fit loop that is turned to a caller who brings the batches.
#include <ranges>

#include "base/messages.h"
#include "distributed/access.h"
#include "loops/fit_loop.h"

namespace fulgur::detail {

// The next epoch doesn't start until there is a batch for it.
void FitLoop::train_on(AnyBatch batch) {
  {
    const ScopedValue holding(holds_callers_batch_, true);
    while (cursor_.next != Next::Batch && !done()) advance();
  }
  if (done()) return;
  updater_.captured_step().borrow_batches();
  const std::optional<std::int64_t> size = loaders_.training().size();
  const Step step{
      .batch_idx = cursor_.batches, .is_last_batch = size && cursor_.batches + 1 >= *size, .num_batches = size};
  items_.push_back({.batch = std::move(batch), .step = step});
  trainer_.predictions = 0;
  advance();
  finish_due_work();
}

void FitLoop::finish_due_work() {
  while (cursor_.next == Next::Validation || cursor_.next == Next::EpochEnd) advance();
}

Scalars FitLoop::validate_on(const AnyBatch& batch) {
  const auto looking_back = parts_.logs.look_back();
  if (!training_) return read_all(validation_.run_on(batch, /*with_hooks=*/false));
  DeviceScalars results;
  run_validation([&] { results = validation_.run_on(batch, /*with_hooks=*/true); });
  const auto keys = std::views::keys(results);
  answer_values({keys.begin(), keys.end()});
  return read_all(results);
}

void FitLoop::review(const std::set<std::string>& keys) {
  user_.within(site::on_validation_end, [&] {
    for (const auto& callback : trainer_.callbacks) {
      if (callback->monitors_metrics()) callback->on_validation_end(context_, user_.event());
    }
  });
  consensus_.reach();
  answer_values(keys);
}

void FitLoop::answer_values(const std::set<std::string>& keys) {
  if (!context_.has_epochs()) updater_.step_schedulers_that_monitor(keys);
  if (cursor_.next == Next::Batch) cursor_.next = batch_or_epoch_end();
  pass_safe_point();
  finish_due_work();
}

void FitLoop::save_now(const std::filesystem::path& path, const SaveOptions& options) {
  context_.request_collective_checkpoint(
      {.path = path, .trained_only = options.trained_only, .weights_only = options.weights_only});
  consensus_.reach();
  save_requested(parts_, training_ ? std::optional(checkpointer_.state()) : std::nullopt, /*must_save=*/true);
  parts_.saver.wait();
  meet(parts_.group, "saving a checkpoint");
}

void FitLoop::stop_for(int signal) {
  consensus_.adopt_signal(signal);
  consensus_.reach();
  pass_safe_point();
}

}  // namespace fulgur::detail
