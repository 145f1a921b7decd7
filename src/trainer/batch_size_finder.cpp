// The Tuner's search for a batch size.

#include <algorithm>
#include <new>

#include <fulgur/trainer/tuner.h>

#include "base/messages.h"
#include "core/features.h"
#include "distributed/access.h"
#include "libtorch/errors.h"
#include "trainer/trainer_impl.h"
#include "trainer/trial.h"

namespace fulgur {
namespace {

constexpr std::string_view owner = "scale_batch_size";

enum class Outcome { OutOfMemory, Fits, HoldsAllData };

/// 0 if no size fitted.
std::int64_t largest_fit(const ScaleBatchSizeOptions& options, const std::function<Outcome(std::int64_t)>& try_size) {
  std::int64_t fits = 0;
  std::optional<std::int64_t> fails;
  std::int64_t size = std::min(options.init_val, options.max_val);
  for (std::int64_t trial = 0; trial < options.max_trials && size > fits; ++trial) {
    const Outcome outcome = try_size(size);
    if (outcome == Outcome::OutOfMemory) {
      fails = size;
    } else {
      fits = size;
    }
    if (fails && fits > 0 && options.mode == ScaleMode::Power) break;
    if (!fails && outcome == Outcome::HoldsAllData) break;
    size = fails ? fits + (*fails - fits) / 2 : size + std::min(size, options.max_val - size);
  }
  return fits;
}

void check(const ScaleBatchSizeOptions& options) {
  detail::require_at_least(owner, "init_val", options.init_val, 1);
  detail::require_at_least(owner, "max_trials", options.max_trials, 1);
  detail::require_at_least(owner, "max_val", options.max_val, 1);
  detail::require_at_least(owner, "steps_per_trial", options.steps_per_trial, 1);
  detail::require(options.margin >= 0 && options.margin < 1, "{}: margin is {}. Give a fraction from 0 to below 1.",
                  owner, options.margin);
}

}  // namespace

std::int64_t detail::find_batch_size(Trainer& trainer, torch::nn::Module& module, const BatchSizeAttempt& attempt,
                                     const ScaleBatchSizeOptions& options) {
  check(options);
  const TrainerOptions& given = trainer.options();
  if (is_left_out(detail::Feature::Tuner, given)) {
    warn("fast_dev_run is set, so {} returns init_val.", owner);
    return options.init_val;
  }
  // Running out of memory within a job would end it, so each rank tries alone.
  TrainerOptions alone = trial_options(trainer, options.steps_per_trial);
  alone.communicator.reset();
  alone.devices = std::vector{TrainerImpl::of(trainer).state.hardware.indices.at(trainer.local_rank())};
  alone.num_nodes = 1;
  alone.strategy = Strategy::Auto;
  if (given.virtual_ranks) alone.virtual_ranks = *given.virtual_ranks / trainer.world_size();
  alone.limit_train_batches = 1.0;
  alone.limit_predict_batches = alone.limit_test_batches = options.steps_per_trial;
  if (options.method == Stage::Validate) alone.limit_val_batches = options.steps_per_trial;
  const std::int64_t shards = given.use_distributed_sampler ? given.virtual_ranks.value_or(trainer.world_size()) : 1;

  const auto try_here = [&](std::int64_t size) {
    std::optional<std::int64_t> batches;
    try {
      run_trial(module, alone, [&](Trainer& scratch) { batches = attempt(scratch, size); });
    } catch (const std::bad_alloc&) {
      return Outcome::OutOfMemory;
    } catch (const c10::Error& error) {
      if (!is_out_of_memory(error)) throw;
      return Outcome::OutOfMemory;
    }
    return batches && *batches <= shards ? Outcome::HoldsAllData : Outcome::Fits;
  };
  const Group group = trainer.group();
  bool is_first = true;
  const std::int64_t found = largest_fit(options, [&](std::int64_t size) {
    // Alone, each rank calls prepare_data. One of each node gets to do the work before the others do.
    const bool in_turns = std::exchange(is_first, false);
    if (in_turns && trainer.local_rank() != 0) meet(group, "the first trial of a batch size");
    const Outcome own = try_here(size);
    if (in_turns && trainer.local_rank() == 0) meet(group, "the first trial of a batch size");
    return std::ranges::min(from_all(group, "a trial of a batch size", own));
  });

  require(found > 0,
          "{}: memory ran out at every size that was tried. Use a smaller model or a lower precision, or lower "
          "init_val if max_trials ended the search.",
          owner);
  if (options.mode == ScaleMode::Power) return found;
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(static_cast<double>(found) * (1 - options.margin)));
}

}  // namespace fulgur
