#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include <torch/nn/module.h>

#include <fulgur/core/callback.h>

namespace fulgur {

struct ModelSnapshotsOptions {
  /// Optimizer steps from one copy of the weights to the next.
  std::int64_t every_n_train_steps = 1;
};

namespace detail {

/// `ModelSnapshots` without its model's type.
class AnyModelSnapshots : public Callback {
 public:
  using Make = std::function<std::shared_ptr<torch::nn::Module>()>;

  void on_train_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_fit_end(Context& context, const Event& event) override;
  std::string state_key() const override { return "ModelSnapshots"; }

 protected:
  AnyModelSnapshots(Make make, ModelSnapshotsOptions options);

  std::shared_ptr<torch::nn::Module> newest_module() const;

 private:
  struct Shelf;

  void publish(Context& context);

  Make make_;
  ModelSnapshotsOptions options_;
  std::shared_ptr<Shelf> shelf_;
  std::int64_t published_step_ = 0;
};

}  // namespace detail

/// Gives any thread the newest weights as a model of its own, while training goes on:
///
///     const auto snapshots = trainer.add<fulgur::ModelSnapshots<Net>>();
///     if (const std::shared_ptr<Net> net = snapshots->newest()) act(net->forward(x));  // On the control thread
template <std::derived_from<torch::nn::Module> Model>
class ModelSnapshots final : public detail::AnyModelSnapshots {
 public:
  /// `make` constructs a model like the one that is trained, on the device on which to predict.
  explicit ModelSnapshots(std::function<std::shared_ptr<Model>()> make, ModelSnapshotsOptions options = {})
      : AnyModelSnapshots(std::move(make), options) {}

  explicit ModelSnapshots(ModelSnapshotsOptions options = {})
    requires std::default_initializable<Model>
      : ModelSnapshots([] { return std::make_shared<Model>(); }, options) {}

  /// Null until training has started. The model is in eval mode, needs no gradients, and doesn't change for as long as
  /// you hold it. Weights with NaN or infinity are passed over. This never waits for a step.
  std::shared_ptr<Model> newest() const { return std::dynamic_pointer_cast<Model>(newest_module()); }
};

}  // namespace fulgur
