#pragma once

// The way of a batch, in its order: from a feed to the device, into the hooks' view, and into the module's step.

#include <span>

#include "base/scope.h"
#include "loops/device_settings.h"
#include "loops/feed.h"
#include "loops/log_router.h"
#include "loops/user_code.h"

namespace fulgur::detail {

class BatchRunner {
 public:
  BatchRunner(ModuleBase& model, UserCode& user, DeviceSettings& settings)
      : model_(model), user_(user), settings_(settings) {}

  /// Where loaders may put their batches right away.
  Destination destination() const;
  Feed::Item fetch(Feed& feed);
  /// Gives the batch the call's precision and device, between the module's two hooks for that.
  void transfer(Feed::Item& item);

  /// Both take the batch that is shown. Their caller enters the step's site.
  Loss train();
  AnyBatch evaluate(Stage stage);

 private:
  ModuleBase& model_;
  UserCode& user_;
  DeviceSettings& settings_;
};

/// Makes a batch the subject of hooks and of `log` for as long as it lives. Training has one for each own rank.
class BatchScope : NonCopyable {
 public:
  /// Shows the first of `items`. See `Tracker::begin_batch` for the rest.
  BatchScope(Event& event, LogRouter& logs, std::span<const Feed::Item> items, LoaderIndex loader, std::int64_t stamp);
  ~BatchScope();

  void show(std::int64_t index);

 private:
  Event& event_;
  LogRouter& logs_;
  std::span<const Feed::Item> items_;
  std::int64_t shown_ = -1;
};

}  // namespace fulgur::detail
