#pragma once

#include <map>
#include <optional>
#include <vector>

#include <fulgur/core/data_module.h>

#include "loops/feed.h"

namespace fulgur::detail {

class Run;

/// A call's loaders. Each stage's are asked of the data module when they are first needed.
class Loaders {
 public:
  Loaders(Run& run, DataModuleBase& data) : run_(&run), data_(&data) {}

  /// Nothing if the data module has none, or the limit is 0.
  const std::optional<std::vector<LimitedLoader>>& of(Stage stage);
  const LimitedLoader& training() { return of(Stage::Fit)->front(); }

  /// Asks again, as if it were `epoch`.
  void reload(Stage stage, std::int64_t epoch);

  /// Does so if `reload_dataloaders_every_n_epochs` have passed, and returns whether it has.
  bool reload_if_due(Stage stage);

 private:
  Run* run_;
  DataModuleBase* data_;
  std::map<Stage, std::optional<std::vector<LimitedLoader>>> by_stage_;
};

}  // namespace fulgur::detail
