#pragma once

#include <string>
#include <vector>

#include <fulgur/state/state.h>

namespace torch::nn {
class Module;
}

namespace fulgur {

/// The parameters and buffers of `module`, under the keys and in the order that Python gives them. They are not copied.
State state_dict(const torch::nn::Module& module);

/// A copy of the values of `tensor`. If that is sharded, the copy is whole, and all ranks must ask for it.
at::Tensor full_tensor(const at::Tensor& tensor);

struct LoadOptions {
  /// Whether missing and unexpected keys are errors. A wrong shape always is.
  bool strict = true;
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys{};
  std::vector<std::string> unexpected_keys{};
};

/// Copies `weights` into `module`, converting type and device. If anything doesn't fit, one error lists it all and the
/// module stays as it was. A tied tensor needs only one of its keys, and several must agree.
IncompatibleKeys load_state_dict(torch::nn::Module& module, const State& weights, const LoadOptions& options = {});

}  // namespace fulgur
