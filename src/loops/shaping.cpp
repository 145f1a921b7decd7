#include "loops/shaping.h"

#include "core/data_shaped.h"
#include "device/random_state.h"

namespace fulgur::detail {

void adapt_to_data(CallParts& parts, const AnyBatch& first) {
  DataShaped* const shaped = ModuleAccess::data_shaped(parts.model);
  if (shaped == nullptr || !parts.loaders.of(Stage::Fit)) return;
  const LimitedLoader& loader = parts.loaders.training();
  const auto for_each = [&](TrainingSample::Visit visit) {
    if (first) return visit(first, {}, 0);
    const IsolatedRandomState isolated(parts.settings.device);
    for (std::int64_t rank = 0; rank < parts.parallelism->ranks().count; ++rank) {
      const std::optional<std::int64_t> limit = loader.is_indexed() ? std::nullopt : std::optional(1);
      Feed feed(loader, {.limit = limit, .seed = parts.trainer.seed}, rank);
      for (bool more = true; more;) {
        const Feed::Item item = parts.batches.fetch(feed);
        more = !item.step.is_last_batch;
        visit(item.batch, item.step, rank);
      }
    }
  };
  shaped->adapt_to({.is_whole = loader.is_indexed(), .for_each = for_each}, parts.context);
}

}  // namespace fulgur::detail
