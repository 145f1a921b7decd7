#pragma once

#include <optional>
#include <string_view>

#include <fulgur/core/context.h>

namespace fulgur::detail {

/// The reason with which a `Timer` asks to stop.
inline constexpr std::string_view time_is_up = "Timer";

/// Collective. The value of the key that `owner` watches. If it has none and `strict` is set, throws with the keys that
/// have.
std::optional<double> monitored_value(Context& context, std::string_view owner, std::string_view key, bool strict);

/// Whether this `fit` is anything but the same Trainer's going on from its last, so that a callback should forget what
/// it remembers of that.
bool starts_over(const Context& context);

/// Whether a callback that watches a key should look at the end of each training epoch, rather than after each
/// validation, when its options don't say.
bool monitors_at_epoch_end(const TrainerOptions& options);

}  // namespace fulgur::detail
