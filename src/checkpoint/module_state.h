#pragma once

// What a module has that a state_dict leaves out.

#include <map>
#include <string>

#include <fulgur/state/state.h>

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Which submodules are in training mode, and which parameters need gradients. Only changes since construction are
/// saved: a hook's unfreezing in epoch 3 is restored, and a choice that the program makes before `fit` stays its own.
class ModuleFlags {
 public:
  explicit ModuleFlags(torch::nn::Module& module);

  State changes() const;
  void apply(const State& changes);

  /// Throws if `apply` would.
  static void check(const State& changes);

 private:
  torch::nn::Module& module_;
  std::map<std::string, bool> first_modes_;
  std::map<std::string, bool> first_needs_gradient_;
};

}  // namespace fulgur::detail
