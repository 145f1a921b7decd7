#pragma once

#include <map>
#include <memory>

#include <torch/nn/module.h>

#include <fulgur/state/state.h>

#include "supervised/column_encoder.h"
#include "supervised/moments.h"

namespace fulgur::detail {

/// Gives each channel of one array the mean 0 and the deviation 1.
class Scaler final : public torch::nn::Module {
 public:
  Scaler(std::int64_t channels, at::Device device, bool is_for_target);

  /// Doubles stay doubles, so that a small change of a large value survives.
  at::Tensor apply(const at::Tensor& values) const;
  at::Tensor undo(const at::Tensor& values) const;

  /// `numbers` in the type in which to compute with `values`, along their first dimension that can be the channels.
  static at::Tensor beside(const at::Tensor& values, const at::Tensor& numbers);

  /// A device without doubles gets floats.
  void to(at::Device device, bool non_blocking = false) override;
  using Module::to;

  std::vector<Moments> moments() const;
  /// Takes up further values.
  void learn(const std::vector<Moments>& more);

  /// Buffers, with a number for each channel.
  at::Tensor mean;
  at::Tensor scale;

 private:
  double scale_for(const Moments& moments) const;

  bool is_for_target_;
  /// A buffer with a row of `Moments` for each channel.
  at::Tensor moments_;
};

/// The scalers of a model's inputs and targets, each under its place among those, and the encoder of a table.
/// They are the submodules of a "normalization" that the `owner` gets with the first.
class Normalization {
 public:
  struct Statistics {
    std::map<std::int64_t, std::vector<Moments>> inputs{};
    std::map<std::int64_t, std::vector<Moments>> targets{};
    /// Those of the batches.
    std::vector<std::int64_t> categories{};

    void add(const Statistics& other);
  };

  using Scalers = std::map<std::int64_t, std::shared_ptr<Scaler>>;

  explicit Normalization(torch::nn::Module& owner) : owner_(owner) {}

  const Scalers& inputs() const { return inputs_; }
  const Scalers& targets() const { return targets_; }
  /// Null unless the first of `inputs` is a table.
  const ColumnEncoder* encoder() const { return encoder_.get(); }
  bool is_empty() const { return inputs_.empty() && targets_.empty(); }

  /// Scales and encodes a model's `inputs`.
  void apply(std::vector<at::Tensor>& inputs) const;

  /// By what factor `more` would widen the deviation of a channel, at most. Channels count once they have varied over
  /// a hundred values.
  double widening_by(const Statistics& more) const;

  /// Both make the parts that are lacking, on `device`.
  void learn(const Statistics& more, at::Device device);
  void take_shapes(const State& weights, at::Device device);
  /// The targets are others from now on.
  void forget_targets();

 private:
  torch::nn::Module& all();
  Scaler& scaler(std::string_view role, std::int64_t place, std::int64_t channels, at::Device device);

  torch::nn::Module& owner_;
  std::shared_ptr<torch::nn::Module> all_;
  Scalers inputs_;
  Scalers targets_;
  std::shared_ptr<ColumnEncoder> encoder_;
};

}  // namespace fulgur::detail
