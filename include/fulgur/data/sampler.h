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

/// Chooses which samples make up each batch of an epoch. The Trainer deals the batches out to the ranks.
class BatchSampler {
 public:
  virtual ~BatchSampler() = default;

  /// The indices of each batch, for data of `size` samples. They should depend on the arguments alone, so that runs
  /// repeat.
  virtual std::vector<std::vector<std::int64_t>> batches(std::int64_t size, const Epoch& epoch) const = 0;

  /// How many batches that gives, if all epochs have equally many. Otherwise the loader's length is unknown.
  virtual std::optional<std::int64_t> count(std::int64_t /*size*/) const { return std::nullopt; }
};

struct TokenBudgetSamplerOptions {
  /// The most samples in a batch, however short they are.
  std::optional<std::int64_t> max_samples{};
  /// The most tokens in a batch, padding included: its samples times the length of its longest. It must be set.
  std::int64_t max_tokens = 0;
  /// In each epoch, a new order of the batches and of samples that are equally long. Otherwise the longest come first.
  bool shuffle = false;
};

/// Puts samples of similar length together, as many as a budget of tokens allows. Each is drawn once an epoch.
class TokenBudgetSampler : public BatchSampler {
 public:
  using Options = TokenBudgetSamplerOptions;

  /// `lengths` has the number of tokens of each sample. Throws if one alone is over the budget.
  TokenBudgetSampler(const at::Tensor& lengths, const Options& options);

  std::vector<std::vector<std::int64_t>> batches(std::int64_t size, const Epoch& epoch) const override;
  std::optional<std::int64_t> count(std::int64_t size) const override;

 private:
  std::vector<std::int64_t> lengths_;
  /// Of the batches, from the longest samples to the shortest.
  std::vector<std::int64_t> batch_sizes_;
  bool shuffle_;
};

}  // namespace fulgur
