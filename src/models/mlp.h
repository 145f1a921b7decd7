#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fulgur/state/state.h>

#include "libtorch/models/graph.h"
#include "libtorch/models/layers.h"

namespace fulgur::detail {

// Within `Mlp`, which has an optional one, clang would take it to have no default constructor. Ranks need that.
struct MlpSizes {
  std::int64_t inputs = 0;
  /// The shapes for one sample of the arrays that those numbers come from. Empty if that is one list of numbers.
  std::vector<std::vector<std::int64_t>> arrays{};
  /// The shape of each output for one sample.
  std::vector<std::vector<std::int64_t>> outputs{};
  /// Whether the outputs are the scores of classes.
  bool has_classes = false;

  bool has_outputs_of(const MlpSizes& other) const {
    return outputs == other.outputs && has_classes == other.has_classes;
  }
  bool operator==(const MlpSizes&) const = default;
};

/// Linear layers with an activation between each two. They have the names that they would have in an `nn.Sequential`.
/// Its one input has a row for each sample, and its last layer is divided among its outputs.
class Mlp final : public ModelGraph {
 public:
  using Sizes = MlpSizes;

  struct Layer {
    at::Tensor weight;
    at::Tensor bias;
  };

  /// Its weights are empty until `resize`. `activation` is the name of an op, such as "silu".
  Mlp(LayerTree& tree, std::vector<std::int64_t> hidden, const std::string& activation);

  const std::optional<Sizes>& sizes() const { return sizes_; }
  std::span<const Layer> layers() const { return layers_; }
  const std::string& activation() const { return activation_; }

  /// Draws, as PyTorch does, the weights of each layer whose shape changes.
  void resize(Sizes sizes, const std::optional<at::Generator>& generator = {});
  /// Those of the network that has this `state_dict`. Nothing if that is no such network.
  static std::optional<Sizes> sizes_in(const State& weights);

  ModelOutputs run(const std::vector<at::Tensor>& inputs) override;

 private:
  std::vector<std::int64_t> hidden_;
  std::string activation_;
  at::Tensor (*activate_)(const at::Tensor&);
  std::vector<Layer> layers_;
  /// A buffer with a row for each output and each of the arrays: its role, its shape, and zeros.
  at::Tensor shapes_;
  std::optional<Sizes> sizes_;
};

}  // namespace fulgur::detail
