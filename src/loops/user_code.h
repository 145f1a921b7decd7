#pragma once

#include <exception>

#include <fulgur/core/callback.h>

#include "core/access.h"
#include "core/sites.h"
#include "data/split_seeds.h"
#include "diagnostics/profiler.h"

namespace fulgur::detail {

/// The only way into the module, the data module and the callbacks. So it always knows which of their code is running.
class UserCode {
 public:
  /// `profiler` may be null. `explain` adds to LibTorch's errors what Fulgur knows of their cause.
  UserCode(Context& context, ModuleBase& model, const std::vector<std::shared_ptr<Callback>>& callbacks,
           Profiler* profiler, std::function<void(c10::Error&)> explain)
      : context_(context), model_(model), callbacks_(callbacks), profiler_(profiler), explain_(std::move(explain)) {}

  /// Runs `code`, which may call user code, as `site`.
  template <class Code>
  decltype(auto) within(const Site& site, const Code& code) {
    const ScopedValue running(site_, &site);
    const ScopedValue pinned(pinned_split_seeds, &splits_);
    const Profiler::Span timed(profiler_, site.name);
    try {
      return code();
    } catch (c10::Error& error) {
      explain_(error);
      throw;
    }
  }

  /// Calls the callbacks and the module. Some callbacks ask to come last, and `before_last` runs just before those.
  void call(const Hook& hook, c10::function_ref<void()> before_last = {});
  /// Calls `on_exception` of all that have one, whichever of them fail.
  void call_on_exception(const std::exception_ptr& exception, DataModuleBase& data);

  const Site& site() const { return *site_; }
  /// What the hooks are told. Set its fields with `ScopedValue`.
  Event& event() { return event_; }

  /// What `random_split` repeats in that code.
  const SplitSeeds& splits() const { return splits_; }
  void repeat_splits(SplitSeeds splits) { splits_ = std::move(splits); }

 private:
  Context& context_;
  ModuleBase& model_;
  const std::vector<std::shared_ptr<Callback>>& callbacks_;
  Profiler* profiler_;
  std::function<void(c10::Error&)> explain_;
  const Site* site_ = &site::trainer;
  Event event_;
  SplitSeeds splits_;
};

}  // namespace fulgur::detail
