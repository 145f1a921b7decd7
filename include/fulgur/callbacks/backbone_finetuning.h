#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <fulgur/core/callback.h>

namespace fulgur {

struct BackboneFinetuningOptions {
  /// The submodule to freeze, by the names it is registered under: "encoder.layers".
  std::string backbone = "backbone";
  /// The backbone's first learning rate. Unset, it is `backbone_initial_ratio_lr` times that of the first group.
  std::optional<double> backbone_initial_lr{};
  /// The backbone's first learning rate as a fraction of the first group's.
  double backbone_initial_ratio_lr = 0.1;
  /// What the backbone's learning rate is multiplied by in each later epoch.
  double lr_factor = 2;
  /// Let the backbone's learning rate grow no further than that of the first group.
  bool should_align = true;
  /// Whether the backbone's batch norms learn, from the start. Otherwise they stay frozen, statistics included.
  bool train_bn = true;
  /// The epoch in which the backbone starts to learn, counted from 0.
  std::int64_t unfreeze_backbone_at_epoch = 10;
  /// Print both learning rates in each epoch.
  bool verbose = false;
};

/// Freezes a submodule before `configure_optimizers`, and later unfreezes it into a new parameter group of the first
/// optimizer. Until then its parameters are taken out of that optimizer's first group. No other may have them.
class BackboneFinetuning : public Callback {
 public:
  using Options = BackboneFinetuningOptions;

  explicit BackboneFinetuning(Options options = {});

  bool counts_epochs() const override { return true; }
  void setup(Context& context, const Event& event) override;
  void on_optimizers_configured(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;

  void on_train_batch_end(Context& context, const Event& event) override;

  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  void unfreeze(Context& context);

  Options options_;
  /// The backbone's learning rate and group, once it has them.
  std::optional<double> lr_;
  std::size_t group_ = 0;
  /// That rate over the first group's, as this epoch began.
  std::optional<double> ratio_;
};

}  // namespace fulgur
