#pragma once

// Loaders of several kinds to combine, and a module that notes what it is given.

#include "support/models.h"

namespace fulgur::test {

inline constexpr std::array all_modes{CombineMode::MinSize, CombineMode::MaxSizeCycle, CombineMode::MaxSize,
                                      CombineMode::Sequential};

/// Gives the numbers below `count` in an order that follows the seed, and resumes. Without a count it never ends.
class Dealer : public Stream<torch::Tensor> {
 public:
  explicit Dealer(std::optional<std::int64_t> count) : count_(count) {}

  void start(const Epoch& epoch) override {
    if (!count_) return;
    given = 0;
    first_ = static_cast<std::int64_t>(epoch.seed % *count_);
  }

  std::optional<torch::Tensor> next() override {
    if (given == count_) return std::nullopt;
    return torch::full({1}, count_ ? (first_ + given++) % *count_ : given++, torch::kFloat);
  }

  State state_dict() const override { return given; }
  void load_state_dict(const State& state) override { given = state.as<std::int64_t>(); }

  std::int64_t given = 0;

 private:
  std::optional<std::int64_t> count_;
  std::int64_t first_ = 0;
};

/// Cuts a shuffled order at random, so that each epoch has another number of batches.
struct RaggedBatches : BatchSampler {
  std::vector<std::vector<std::int64_t>> batches(std::int64_t size, const Epoch& epoch) const override {
    const at::Generator generator = Draw{.seed = epoch.seed}.generator();
    std::vector<std::vector<std::int64_t>> all;
    for (const double index : values(torch::randperm(size, generator))) {
      if (all.empty() || torch::rand({}, generator).item<float>() < 0.5F) all.emplace_back();
      all.back().push_back(static_cast<std::int64_t>(index));
    }
    return all;
  }
};

enum class Kind { Rows, Budget, Ragged, Stream };
inline constexpr std::array all_kinds{Kind::Rows, Kind::Budget, Kind::Ragged, Kind::Stream};

/// Each pass has each number below `count` once, shuffled.
inline DataLoader<torch::Tensor> loader_of(Kind kind, std::int64_t count, std::int64_t batch_size,
                                           std::int64_t workers = 0) {
  if (kind == Kind::Stream) return {Dealer(count), {.batch_size = batch_size, .num_workers = workers}};
  if (kind == Kind::Rows) return {numbers(count), {.batch_size = batch_size, .num_workers = workers, .shuffle = true}};
  if (kind == Kind::Ragged) return {numbers(count), {.batch_sampler = RaggedBatches(), .num_workers = workers}};
  const TokenBudgetSampler sampler(torch::arange(count) % 2 + 1, {.max_tokens = 2 * batch_size, .shuffle = true});
  return {numbers(count), {.batch_sampler = sampler, .num_workers = workers}};
}

using Mixed = std::vector<std::optional<torch::Tensor>>;

inline DataLoader<Mixed> mixed(CombineMode mode, const std::vector<DataLoader<torch::Tensor>>& loaders) {
  return CombinedLoader<Mixed>(loaders, {.mode = mode});
}

/// By batch and loader, the numbers in it.
using Seen = std::vector<std::vector<std::vector<double>>>;

inline Seen::value_type contents_of(const Mixed& batch) {
  Seen::value_type parts;
  for (const auto& part : batch) parts.push_back(part ? values(*part) : std::vector<double>());
  return parts;
}

/// All that one loader gave.
inline std::vector<double> numbers_from(const Seen& seen, std::size_t loader) {
  std::vector<double> all;
  for (const auto& batch : seen) all.insert(all.end(), batch[loader].begin(), batch[loader].end());
  return all;
}

/// Saves `file` after so many batches of its own.
struct Witness : Module<Mixed, Seen::value_type> {
  explicit Witness(std::filesystem::path path = {}, std::int64_t batches = -1)
      : file(std::move(path)), saves_after(batches) {}

  Loss training_step(const Mixed& batch, const Step&) override {
    seen.push_back(contents_of(batch));
    torch::Tensor loss = w.square().sum();
    for (const auto& part : batch) loss = part ? loss + (w - part->sin()).square().mean() : loss;
    return loss;
  }

  void on_train_batch_start(Context& context, const Event&) override {
    if (--saves_after == 0) context.request_checkpoint(file);
  }

  Seen::value_type predict_step(const Mixed& batch, const Step&) override { return contents_of(batch); }
  Optimization configure_optimizers() override { return optim::SGD({w}, {.lr = 0.1}); }

  torch::Tensor w = register_parameter("w", torch::zeros({1}));
  std::filesystem::path file;
  std::int64_t saves_after;
  Seen seen;
};

}  // namespace fulgur::test
