#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/scope.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Whether each layer of a module is in training mode. Parents come before their children.
using LayerModes = std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>>;

/// That of `root`, which must outlive them, and then those of its `modules()`.
LayerModes modes_of(torch::nn::Module& root);
void set_modes(const LayerModes& modes);

/// Puts a module in eval mode, and later gives each layer its own mode back: a frozen backbone stays frozen.
class EvalScope : NonCopyable {
 public:
  explicit EvalScope(torch::nn::Module& module);
  ~EvalScope() { set_modes(earlier_); }

 private:
  LayerModes earlier_;
};

}  // namespace fulgur::detail
