#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/data/dataset.h>

namespace fulgur {

/// Chooses which samples an epoch draws, and in which order.
class Sampler {
 public:
  virtual ~Sampler() = default;

  /// How many draws each epoch has, from data of `size` samples.
  virtual std::int64_t count(std::int64_t size) const = 0;

  /// `count(size)` indices. They should depend on the arguments alone, so that runs repeat.
  virtual std::vector<std::int64_t> indices(std::int64_t size, const Epoch& epoch) const = 0;
};

struct WeightedRandomSamplerOptions {
  /// Draws an epoch; unset, as many as there are samples.
  std::optional<std::int64_t> num_samples{};
  /// Whether a sample may be drawn more than once in an epoch.
  bool replacement = true;
};

/// Draws each sample with a probability in proportion to its weight.
class WeightedRandomSampler : public Sampler {
 public:
  using Options = WeightedRandomSamplerOptions;

  /// `weights` has one finite, non-negative number for each sample.
  explicit WeightedRandomSampler(const at::Tensor& weights, Options options = {});

  std::int64_t count(std::int64_t size) const override;
  std::vector<std::int64_t> indices(std::int64_t size, const Epoch& epoch) const override;

 private:
  std::vector<double> weights_;
  std::int64_t num_samples_;
  bool replacement_;
};

}  // namespace fulgur
