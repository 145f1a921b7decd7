#pragma once

#include <map>

#include <fulgur/core/context.h>

namespace fulgur::detail {

/// Throws if the module's way to optimize, or what `configure_optimizers` returned, doesn't fit the options or the
/// `plan` of accumulation, which may be null.
void check_optimization(Context& context, bool automatic, const std::map<std::int64_t, std::int64_t>* plan);

/// For epochs of so many batches.
void warn_of_idle_schedulers(const Optimization& optimization, std::optional<std::int64_t> batches);

}  // namespace fulgur::detail
