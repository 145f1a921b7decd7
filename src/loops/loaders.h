#pragma once

#include <map>
#include <optional>
#include <vector>

#include <fulgur/core/data_module.h>

#include "loops/batch.h"

namespace fulgur::detail {

/// A call's loaders. Each stage's are asked of the data module when they are first needed.
class Loaders {
 public:
  Loaders(DataModuleBase& data, UserCode& user, const BatchRunner& batches, const TrainerOptions& options,
          const Group& group, const OwnRanks& ranks)
      : data_(&data), user_(&user), batches_(&batches), options_(&options), group_(&group), ranks_(&ranks) {}

  /// Nothing if the data module has none, or the limit is 0. If it has to ask, it may do so as of another epoch.
  const std::optional<std::vector<LimitedLoader>>& of(Stage stage, std::optional<std::int64_t> as_of = std::nullopt);
  const LimitedLoader& training() { return of(Stage::Fit)->front(); }
  void forget(Stage stage) { by_stage_.erase(stage); }

  /// That epoch, while the data module is being asked.
  std::optional<std::int64_t> asking_as_of() const { return as_of_; }

 private:
  DataModuleBase* data_;
  UserCode* user_;
  const BatchRunner* batches_;
  const TrainerOptions* options_;
  const Group* group_;
  const OwnRanks* ranks_;
  std::optional<std::int64_t> as_of_;
  std::map<Stage, std::optional<std::vector<LimitedLoader>>> by_stage_;
};

}  // namespace fulgur::detail
