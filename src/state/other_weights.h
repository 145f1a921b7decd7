// Making another model's weights fit a module.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <fulgur/state/state_dict.h>

namespace fulgur::detail {

/// Gives each key the replacement for the longest of `prefixes` that it starts with. A prefix is made of whole names,
/// and may be empty. Throws if one fits no key, or if two keys become the same.
void rename_prefixes(State& weights, const std::map<std::string, std::string>& prefixes);

/// A sentence with the renaming that turns the most unexpected keys into missing ones; empty if there is none.
std::string renaming_advice(const IncompatibleKeys& keys);

struct OtherShape {
  std::string key;
  std::vector<std::int64_t> given;
  std::vector<std::int64_t> wanted;
};

/// Puts the module's own tensors in the place of those of another shape, and returns which they were.
std::vector<OtherShape> leave_out_other_shapes(State& weights, const torch::nn::Module& module);

/// Throws unless at least one of `weights` has the name and shape of a parameter. The error speaks of "it".
void check_some_weights_fit(const State& weights, const torch::nn::Module& module);

}  // namespace fulgur::detail
