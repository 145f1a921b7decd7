#pragma once

#include <memory>
#include <string>
#include <vector>

#include <fulgur/supervised/supervised_module.h>

#include "core/data_shaped.h"
#include "models/mlp.h"
#include "supervised/losses.h"
#include "supervised/model_needs.h"
#include "supervised/normalization.h"

namespace fulgur::detail {

/// The way from a `SupervisedModule`'s inputs to its outputs: a model's file or an `Mlp`, with normalization around it.
class Network final : public DataShaped {
 public:
  /// `owner` gets its layers, under their own names.
  Network(const SupervisedModuleOptions& options, torch::nn::Module& owner);

  static Network& of(const SupervisedModule& module);

  LoadedModel& model() const { return *model_; }
  /// Null for a model's file.
  const Mlp* mlp() const { return mlp_; }
  const Normalization& normalization() const { return normalization_; }
  /// Null for the model's own.
  const NamedLoss* loss() const;

  /// For a data module, in a call on `device`. It must not outlive this.
  ModelNeeds needs(at::Device device) const;

  /// The outputs, in the units of the targets.
  ModelOutputs run(const SupervisedBatch& batch) const { return in_own_units(run_scaled(batch), batch); }
  /// The two halves of that.
  ModelOutputs run_scaled(const SupervisedBatch& batch) const;
  ModelOutputs in_own_units(ModelOutputs scaled, const SupervisedBatch& batch) const;
  /// `batch`, with targets for the outputs of `run_scaled`.
  SupervisedBatch with_scaled_targets(SupervisedBatch batch) const;

  /// Whether every class of its target is the one that the loss leaves out.
  bool ignores_all_of(const SupervisedBatch& batch) const;
  /// For a training batch without samples, on which the model runs only if the other ranks need that.
  at::Tensor loss_of_nothing(const SupervisedBatch& batch, Context& context) const;

  /// Collective. Where the data could not be gone over beforehand, normalization takes up each training batch.
  void learn_from(const SupervisedBatch& batch, Context& context);
  /// By what factor that would widen a channel's deviation.
  double widening_by(const SupervisedBatch& batch) const;

  /// The sizes that an `Mlp` would take from this batch alone. Throws if it can't.
  Mlp::Sizes sizes_from(const SupervisedBatch& batch) const;
  bool has_shapes() const override;
  void take_shapes(const State& weights, Context& context) override;
  void adapt_to(const TrainingSample& sample, Context& context) override;

 private:
  using Shapes = std::vector<std::vector<std::int64_t>>;

  /// What some batches show of the data.
  struct Survey {
    Normalization::Statistics statistics{};
    /// For an `Mlp`, if there were samples.
    std::optional<Mlp::Sizes> sizes{};

    void add(const Survey& other);
  };

  void take_shapes(const State& weights, at::Device device);
  std::vector<at::Tensor> inputs_of(const SupervisedBatch& batch) const;
  /// Of the output for each target. An empty one is not known.
  Shapes shapes_of_scores(SupervisedBatch batch, at::Device device) const;
  bool has_classes(const SupervisedBatch& batch) const;
  Normalization::Statistics statistics_of(const SupervisedBatch& batch, const Shapes& outputs = {}) const;
  Mlp::Sizes sizes_for(const SupervisedBatch& batch, bool sees_all_classes) const;
  Survey survey(const TrainingSample& sample, Context& context) const;

  /// As the options name it.
  const NamedLoss* loss_;
  std::optional<std::int64_t> num_classes_;
  std::int64_t ignore_index_;
  bool normalizes_;
  std::shared_ptr<LoadedModel> model_;
  Mlp* mlp_ = nullptr;
  /// It has the type that the model computes in.
  at::Tensor weight_;
  Normalization normalization_;
  bool learns_in_steps_ = false;
};

/// Turns the doubles of `batch` into floats if `device` has none.
void narrow_for(at::Device device, SupervisedBatch& batch);

/// The places of the outputs that so many targets belong to: the first ones that are no loss, and in any case "logits".
std::vector<std::size_t> scored_outputs(const ModelOutputs& outputs, std::size_t targets,
                                        std::string_view own_loss = "loss");

}  // namespace fulgur::detail
