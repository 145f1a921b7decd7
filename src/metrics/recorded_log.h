#pragma once

#include <functional>
#include <string_view>

#include <fulgur/metrics/log_options.h>

namespace fulgur::detail {

/// For a step that is being recorded: calls `log` with `value` now, and in each replay with the value that it has then.
void record_log(std::string_view name, const LogValue& value, const LogOptions& options,
                std::function<void(const LogValue&)> log);

}  // namespace fulgur::detail
