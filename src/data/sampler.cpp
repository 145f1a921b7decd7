#include <fulgur/data/sampler.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/messages.h"
#include "base/random.h"

namespace fulgur {
namespace {

std::vector<std::int64_t> draw_with_replacement(std::vector<double> weights, std::int64_t count,
                                                detail::Random random) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  std::vector<std::int64_t> drawn(count);
  for (std::int64_t& index : drawn) {
    // The point is above 0 and at most the total, so it never lands on a sample of weight 0.
    index = std::ranges::lower_bound(weights, (1 - random.unit()) * weights.back()) - weights.begin();
  }
  return drawn;
}

/// A race: each sample arrives after an exponential time whose rate is its weight, and the first `count` win.
std::vector<std::int64_t> draw_without_replacement(const std::vector<double>& weights, std::int64_t count,
                                                   detail::Random random) {
  std::vector<std::pair<double, std::int64_t>> arrivals;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    if (weights[index] > 0) arrivals.emplace_back(-std::log1p(-random.unit()) / weights[index], index);
  }
  std::ranges::partial_sort(arrivals, arrivals.begin() + count);
  std::vector<std::int64_t> drawn(count);
  for (std::int64_t i = 0; i < count; ++i) drawn[i] = arrivals[i].second;
  return drawn;
}

}  // namespace

WeightedRandomSampler::WeightedRandomSampler(const at::Tensor& weights, Options options)
    : num_samples_(options.num_samples.value_or(weights.numel())), replacement_(options.replacement) {
  detail::require(weights.defined() && weights.dim() == 1,
                  "WeightedRandomSampler: the weights have {} dimensions. Pass one weight a sample.", weights.dim());
  const at::Tensor plain = weights.detach().cpu().to(at::kDouble).contiguous();
  weights_.assign(plain.data_ptr<double>(), plain.data_ptr<double>() + plain.numel());
  for (std::size_t index = 0; index < weights_.size(); ++index) {
    detail::require(std::isfinite(weights_[index]) && weights_[index] >= 0,
                    "WeightedRandomSampler: weight {} is {}. Use finite weights of 0 or more.", index, weights_[index]);
  }
  detail::require_at_least("WeightedRandomSampler", "num_samples", num_samples_, 1);
  const auto positive = std::ranges::count_if(weights_, [](double weight) { return weight > 0; });
  detail::require(positive > 0, "WeightedRandomSampler: all weights are 0. Give some sample a positive weight.");
  detail::require(replacement_ || num_samples_ <= positive,
                  "WeightedRandomSampler: can't draw {} samples without replacement from the {} that have a positive "
                  "weight. Lower num_samples, or allow replacement.",
                  num_samples_, positive);
}

std::int64_t WeightedRandomSampler::count(std::int64_t size) const {
  detail::require(std::cmp_equal(size, weights_.size()),
                  "WeightedRandomSampler: there are {} weights for {} samples. Pass one weight a sample.",
                  weights_.size(), size);
  return num_samples_;
}

std::vector<std::int64_t> WeightedRandomSampler::indices(std::int64_t size, const Epoch& epoch) const {
  const detail::Random random(epoch.seed);
  return replacement_ ? draw_with_replacement(weights_, count(size), random)
                      : draw_without_replacement(weights_, count(size), random);
}

TokenBudgetSampler::TokenBudgetSampler(const at::Tensor& lengths, const Options& options) : shuffle_(options.shuffle) {
  detail::require_at_least("TokenBudgetSampler", "max_tokens", options.max_tokens, 1);
  detail::require_at_least("TokenBudgetSampler", "max_samples", options.max_samples.value_or(1), 1);
  detail::require(lengths.defined() && lengths.dim() == 1 && at::isIntegralType(lengths.scalar_type(), false),
                  "TokenBudgetSampler: the lengths are a {} with {} dimensions. Pass one integer a sample.",
                  lengths.toString(), lengths.dim());
  const at::Tensor plain = lengths.cpu().to(at::kLong).contiguous();
  lengths_.assign(plain.data_ptr<std::int64_t>(), plain.data_ptr<std::int64_t>() + plain.numel());
  for (std::size_t index = 0; index < lengths_.size(); ++index) {
    detail::require(lengths_[index] >= 0, "TokenBudgetSampler: sample {} has the length {}. Use lengths of 0 or more.",
                    index, lengths_[index]);
    detail::require(lengths_[index] <= options.max_tokens,
                    "TokenBudgetSampler: sample {} has {} tokens, and max_tokens is {}. Raise that, or shorten the "
                    "sample or leave it out.",
                    index, lengths_[index], options.max_tokens);
  }
  std::vector<std::int64_t> sorted = lengths_;
  std::ranges::sort(sorted, std::greater());
  for (std::int64_t first = 0; first < std::ssize(sorted); first += batch_sizes_.back()) {
    const std::int64_t room = options.max_tokens / std::max<std::int64_t>(sorted[first], 1);
    batch_sizes_.push_back(std::min({room, options.max_samples.value_or(room), std::ssize(sorted) - first}));
  }
}

std::optional<std::int64_t> TokenBudgetSampler::count(std::int64_t size) const {
  detail::require(std::cmp_equal(size, lengths_.size()),
                  "TokenBudgetSampler: there are {} lengths for {} samples. Pass one length a sample.", lengths_.size(),
                  size);
  return std::ssize(batch_sizes_);
}

std::vector<std::vector<std::int64_t>> TokenBudgetSampler::batches(std::int64_t size, const Epoch& epoch) const {
  detail::Random seeds(epoch.seed);
  const auto order_of = [&](std::int64_t length) {
    if (shuffle_) return detail::permutation(length, seeds.bits());
    std::vector<std::int64_t> order(length);
    std::iota(order.begin(), order.end(), 0);
    return order;
  };
  const std::vector<std::int64_t> places = order_of(*TokenBudgetSampler::count(size));
  std::vector<std::int64_t> samples = order_of(size);
  std::ranges::stable_sort(samples, std::greater(), [&](std::int64_t index) { return lengths_[index]; });
  std::vector<std::vector<std::int64_t>> batches(places.size());
  auto next = samples.begin();
  for (std::size_t i = 0; i < places.size(); next += batch_sizes_[i++])
    batches[places[i]].assign(next, next + batch_sizes_[i]);
  return batches;
}

}  // namespace fulgur
