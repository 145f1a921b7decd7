#include "loops/loaders.h"

#include "data/combined_source.h"

namespace fulgur::detail {

const std::optional<std::vector<LimitedLoader>>& Loaders::of(Stage stage, std::optional<std::int64_t> as_of) {
  if (const auto known = by_stage_.find(stage); known != by_stage_.end()) return known->second;
  const ScopedValue asking(as_of_, as_of ? as_of : as_of_);
  Sources sources;
  if (batch_limit(*options_, stage).value() > 0)
    sources = user_->within(site::loading, [&] { return ModuleAccess::sources(*data_, stage); });
  if (!sources) return by_stage_[stage] = std::nullopt;
  std::vector<LimitedLoader> limited;
  for (const SourcePtr& source : stage == Stage::Fit ? *sources : split_sequences(*sources))
    limited.emplace_back(source, stage, std::ssize(limited), *options_, *group_, *ranks_, batches_->destination());
  return by_stage_[stage] = std::move(limited);
}

}  // namespace fulgur::detail
