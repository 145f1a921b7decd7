#pragma once

// Freezing, learning rates and weight decay by the names of parameters. A pattern names parameters, or modules with all
// that is in them. In it, `*` stands for any text and `[0-5]` for one of those characters.

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/optim/optimizer.h>

namespace torch::nn {
class Module;
}

namespace fulgur::optim {

struct ParamGroupOptions {
  /// Their learning rate. Unset, it stays the optimizer's, or that of an earlier entry.
  std::optional<double> lr{};
  /// What `LearningRateMonitor` calls them. Empty, it is the first pattern.
  std::string name{};
  /// Patterns for the parameters, such as "encoder" or "*.bias".
  std::vector<std::string> params{};
  /// Their weight decay. Unset, it stays the optimizer's, or that of an earlier entry.
  std::optional<double> weight_decay{};
};

struct GroupingOptions {
  /// Patterns for what is not trained, such as "encoder". Batch norms in it keep their statistics.
  std::vector<std::string> freeze{};
  /// Other learning rates or weight decays for some parameters. Where entries overlap, the later one wins.
  std::vector<ParamGroupOptions> param_groups{};
  /// Patterns for what is trained although `freeze` names it, or the model has it frozen.
  std::vector<std::string> unfreeze{};
};

}  // namespace fulgur::optim

namespace fulgur::detail {

using MakeOptimizer = std::function<std::shared_ptr<optim::Optimizer>(std::vector<at::Tensor>)>;

std::shared_ptr<optim::Optimizer> grouped(torch::nn::Module& module, const MakeOptimizer& make,
                                          const optim::GroupingOptions& grouping);

}  // namespace fulgur::detail

namespace fulgur::optim {

/// Freezes parts of `module`, and returns an optimizer for the others, with a group for each mix of `param_groups`:
///
///     return optim::grouped<optim::AdamW>(*this, {.lr = 1e-3}, {.freeze = {"encoder.embeddings"}});
///
/// A tied parameter goes by any of its names. Throws if a pattern names nothing, or if nothing is left to train.
template <std::derived_from<Optimizer> Kind>
std::shared_ptr<Kind> grouped(torch::nn::Module& module, const typename Kind::Options& options,
                              const GroupingOptions& grouping) {
  const auto make = [&](std::vector<at::Tensor> params) { return std::make_shared<Kind>(std::move(params), options); };
  return std::static_pointer_cast<Kind>(detail::grouped(module, make, grouping));
}

}  // namespace fulgur::optim
