#include <fulgur/data/source.h>

#include <mutex>

#include "base/messages.h"
#include "base/random.h"
#include "data/passes.h"
#include "data/rows.h"
#include "device/random_state.h"
#include "libtorch/generators.h"

namespace fulgur {

at::Generator Draw::generator() const { return detail::cpu_generator(seed); }

namespace detail {

DataLoaderOptions checked_options(DataLoaderOptions options) {
  require_at_least("DataLoader", "batch_size", options.batch_size.value_or(1), 1);
  require_at_least("DataLoader", "num_workers", options.num_workers, 0);
  require_at_least("DataLoader", "prefetch_factor", options.prefetch_factor, 1);
  require(!options.shuffle || !options.sampler, "DataLoader: shuffle and sampler both choose the order. Set only one.");
  require(
      !options.batch_sampler || (options.batch_size == 1 && !options.drop_last && !options.sampler && !options.shuffle),
      "DataLoader: a batch_sampler makes the batches and chooses their order. Leave batch_size, drop_last, sampler and "
      "shuffle unset, and use its own options.");
  require(options.read_ahead || options.num_workers == 0,
          "DataLoader: workers make batches ahead, and read_ahead is off. Leave num_workers at 0.");
  return options;
}

Collate collate_or_default(Collate collate, const DataLoaderOptions& options) {
  if (collate) return collate;
  if (options.batch_size) return stack_rows;
  return [](const std::vector<AnyBatch>& samples) { return samples.front(); };
}

Epoch epoch_of(const Pass& pass, const DataLoaderOptions& options) {
  const std::uint64_t seed =
      derive_seed(options.seed ? pass.common_seed.value_or(*options.seed) : pass.seed, pass.epoch);
  // Draws take the small keys, and so cycles count down.
  return {.index = pass.epoch,
          .rank = pass.shard.rank,
          .seed = pass.cycle == 0 ? seed : derive_seed(seed, ~pass.cycle),
          .world_size = pass.shard.ranks};
}

void in_common_order(const Pass& pass, const Epoch& epoch, c10::function_ref<void()> code) {
  if (pass.shard.ranks == 1 || pass.shard.by == Shard::By::Nothing) return code();
  const IsolatedRandomState isolated(at::kCPU);
  at::Generator generator = default_cpu_generator();
  {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(epoch.seed);
  }
  code();
}

void check_not_null(const void* data) {
  require(data != nullptr, "DataLoader: the pointer to the data is null. Create the data before the loader.");
}

}  // namespace detail
}  // namespace fulgur
