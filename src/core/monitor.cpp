#include "core/monitor.h"

#include "base/messages.h"

namespace fulgur::detail {

std::optional<double> monitored_value(Context& context, std::string_view owner, std::string_view key, bool strict) {
  const std::optional<double> value = context.shared_metric(key);
  if (value || !strict) return value;
  std::vector<std::string> keys;
  for (const auto& [name, ignored] : context.callback_metrics()) keys.push_back(name);
  const std::string guess = did_you_mean(key, keys);
  fail("{}: monitor {:?} was never logged. Logged keys: {}.{}", owner, key, keys.empty() ? "none" : join(keys),
       guess.empty() ? " Log it, or monitor another key." : guess);
}

bool starts_over(const Context& context) {
  return !context.ckpt_path().empty() || (context.global_step() == 0 && context.current_epoch() == 0);
}

// As in Lightning, an interval of one batch counts like one of a whole epoch.
bool monitors_at_epoch_end(const TrainerOptions& options) {
  const Amount* batches = options.val_check_interval.batches();
  return options.check_val_every_n_epoch == 1 && batches != nullptr && batches->value() == 1;
}

}  // namespace fulgur::detail
