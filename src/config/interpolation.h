#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/merge.h"

namespace fulgur::detail {

inline constexpr int max_interpolation_depth = 32;

/// `layers` with OmegaConf's `${a.b}` and `${oc.env:NAME,default}` replaced. A reference gets the value of the last
/// layer that has one, in `section` or at its top, or else that in `defaults`.
std::vector<Layer> interpolated(std::span<const Layer> layers, const Value& defaults, std::string_view section);

/// Whether one of `layers` gives the option at `route` a value.
bool sets(std::span<const Layer> layers, const std::string& route, std::string_view section);

/// `value` with each `${` in its texts written so that it reads back as it is.
Value escape_references(const Value& value);

/// `value` with its references replaced. Errors name `origin`.
Value with_variables(const Value& value, const std::string& origin);

struct VariableUse {
  std::vector<std::string> option;
  std::string reference;
  std::string value;
};

/// Where a config has drawn on the environment. A variable may hold a secret, so what is stored has the reference.
class VariableUses {
 public:
  VariableUses() = default;
  /// The arguments are those of `interpolated`, which has succeeded.
  VariableUses(std::span<const Layer> layers, const Value& defaults, std::string_view section);

  /// A resolved config, as it is written so that it reads back.
  Value to_store(const Value& config) const { return restored(config, "", /*only_texts=*/false); }
  /// The same for a path that was found by way of the config, and so may have a variable's value among its folders.
  std::string path_to_store(const std::string& path) const;
  /// The hyperparameters that the section `route` has set. Only entries with a text from a variable change.
  Value hidden_in(const Value& hparams, const std::string& route) const;

 private:
  Value restored(const Value& value, const std::string& route, bool only_texts) const;
  std::string with_parts_restored(const std::string& words, const std::vector<std::string>& option) const;

  /// Each text that has such a reference, and each reference by itself.
  std::vector<VariableUse> whole_;
  std::vector<VariableUse> parts_;
};

}  // namespace fulgur::detail
