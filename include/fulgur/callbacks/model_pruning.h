#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/amount.h>
#include <fulgur/core/callback.h>

namespace fulgur {

/// The first removes single weights, and the second whole channels.
enum class PruningFn { L1Unstructured, LnStructured };

struct ModelPruningOptions {
  /// How many of the remaining weights or channels each pruning removes: a count, or a fraction.
  Amount amount = 0.5;
  /// Prune the parameters of these names in every layer, unless `parameters_to_prune` is given.
  std::vector<std::string> parameter_names{"weight", "bias"};
  /// Prune just these: "encoder.0.weight".
  std::vector<std::string> parameters_to_prune{};
  /// Prune at the end of each training epoch, or else after each validation.
  bool prune_on_train_epoch_end = true;
  /// For structured pruning: the dimension whose slices are removed.
  std::optional<std::int64_t> pruning_dim{};
  /// Whether to remove single weights, or whole channels (structured).
  PruningFn pruning_fn = PruningFn::L1Unstructured;
  /// For structured pruning: the norm that ranks the slices.
  std::optional<double> pruning_norm{};
  /// If given, prune only in these epochs, and by these fractions in place of `amount`: `{{4, 0.5}, {9, 0.2}}`, or in
  /// YAML `{4: 0.5, 9: 0.2}`.
  std::map<std::int64_t, double> scheduling{};
  /// Rank the weights of all parameters together, rather than those of each. Turn it off for channels.
  bool use_global_unstructured = true;
  /// After each pruning, set the remaining weights back to what they were at the start.
  bool use_lottery_ticket_hypothesis = true;
  /// 1 prints the sparsity after each pruning, and 2 also that of each parameter.
  std::int64_t verbose = 0;
};

/// Sets the weights of the smallest magnitude to zero, and keeps them there for the rest of `fit`. The module's
/// parameters keep their names, so its checkpoints load without this callback.
class ModelPruning : public Callback {
 public:
  using Options = ModelPruningOptions;

  explicit ModelPruning(Options options = {});

  bool counts_epochs() const override { return options_.prune_on_train_epoch_end; }
  bool changes_weights_after_epoch() const override { return true; }

  void setup(Context& context, const Event& event) override;
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_batch_start(Context& context, const Event& event) override;
  void on_before_optimizer_step(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_validation_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;

  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  struct Target {
    at::Tensor parameter;
    /// True where a weight has been pruned. Undefined before the first pruning.
    at::Tensor pruned;
    /// On the CPU, and only for the lottery ticket.
    at::Tensor initial;
  };

  void prune(Context& context);
  void prune_if_due(Context& context);
  void prune_globally(const Amount& amount);
  void prune_alone(Target& target, const Amount& amount) const;
  void zero_pruned() const;
  void report() const;

  Options options_;
  std::map<std::string, Target> targets_;
  std::int64_t latest_epoch_ = -1;
  /// A validation has asked for a pruning, which waits until checkpoints have the weights that were scored.
  bool is_due_ = false;
};

}  // namespace fulgur
