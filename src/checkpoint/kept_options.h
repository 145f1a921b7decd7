// A resumed optimizer keeps its saved options. These find out which of the program's settings that overrules.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fulgur/optim/optimization.h>

namespace fulgur::detail {

/// By optimizer and group, the options as the program has set them, before training changes any. It leaves out those
/// that a scheduler sets.
Value configured_options(const Optimization& optimization);
/// As near to that as the optimizers' saved states tell.
Value options_in(const State& optimizer_states);

/// The options that have other values than the program asked for.
class KeptOptions {
 public:
  KeptOptions() = default;
  /// Gives `configured` the `saved` values of those options for which `is_restored` holds. `earlier_hparams` are those
  /// of the checkpoint.
  KeptOptions(Value& configured, const Value& saved, const std::function<bool(std::string_view)>& is_restored,
              Value earlier_hparams);

  /// Warns of them, and of the other `hparams` that have changed.
  void report(const Value& hparams) const;
  /// The module's hyperparameters, or the optimizer's arguments in a config, with the values that are really in use.
  Value correct_hparams(const Value& hparams) const { return corrected(hparams, &earlier_hparams_, {}); }
  Value correct_arguments(const Value& arguments) const { return corrected(arguments, nullptr, {}); }

 private:
  struct Option {
    std::string name;
    Value asked;
    Value used;
  };

  void compare(const std::string& name, Value& asked, const Value& saved);
  Value corrected(const Value& setting, const Value* earlier, std::string_view name) const;
  Value corrected_leaf(const Value& setting, const Value* earlier, std::string_view name) const;

  std::vector<Option> options_;
  Value earlier_hparams_;
};

}  // namespace fulgur::detail
