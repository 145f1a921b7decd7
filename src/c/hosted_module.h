#pragma once

#include <vector>

#include <fulgur/cli/cli.h>
#include <fulgur/supervised/supervised_module.h>

#include "supervised/losses.h"

namespace fulgur::detail {

/// The model of `fulgur fit`, with the config's optimizer, and with a target for each of several outputs.
class HostedModule final : public SupervisedModule {
 public:
  /// `optimize` may be empty.
  HostedModule(const Options& options, Optimize optimize);

  /// Throws unless the model takes that many. Several targets travel behind the inputs.
  SupervisedBatch batch_of(std::vector<at::Tensor> inputs, std::vector<at::Tensor> targets) const;

  Loss training_step(const SupervisedBatch& batch, const Step& step) override;
  Optimization configure_optimizers() override;

 private:
  /// Null for the model's own.
  const NamedLoss* loss_;
  std::optional<std::int64_t> class_dim_;
  std::int64_t ignore_index_;
  Optimize optimize_;
};

}  // namespace fulgur::detail
