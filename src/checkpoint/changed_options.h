// A resumed optimizer goes on with its saved options, but for those that the program now sets otherwise than it did.
#pragma once

#include <fulgur/optim/optimization.h>

namespace fulgur::detail {

/// By optimizer and group, the options as the program has set them, before training changes any. It leaves out those
/// that a scheduler sets.
Value configured_options(const Optimization& optimization);
/// As near to that as the optimizers' saved states tell, for a checkpoint that has no record of it.
Value options_in(const State& optimizer_states, bool has_schedules);

/// Writes into the saved `optimizer_states` whatever is not in `present` as it is in `earlier`, and says so. Unless it
/// `leaves_schedules`, a scheduled rate changes in proportion.
void apply_changed_options(State& optimizer_states, const Value& present, const Value& earlier, bool leaves_schedules);

/// Says which numbers among the hyperparameters have changed.
void report_changed_hparams(const Value& present, const Value& earlier);

}  // namespace fulgur::detail
