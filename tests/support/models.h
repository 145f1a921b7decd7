#pragma once

#include <functional>
#include <map>
#include <vector>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "support/accelerator.h"
#include "support/checks.h"

namespace fulgur::test {

/// The numbers 0 to `count - 1`, one a row.
inline torch::Tensor numbers(std::int64_t count) { return torch::arange(count, torch::kFloat).unsqueeze(1); }

inline DataLoader<torch::Tensor> numbers_loader(std::int64_t count, std::int64_t batch_size = 1) {
  return {numbers(count), {.batch_size = batch_size}};
}

inline std::vector<double> values(const torch::Tensor& tensor) {
  const torch::Tensor flat = tensor.detach().to(torch::kCPU, torch::kDouble).flatten().contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

/// `options` on one device of the tests' accelerator, unless they say otherwise.
inline TrainerOptions on_test_device(TrainerOptions options = {}) {
  if (options.accelerator.name() != "auto") return options;
  options.accelerator = test_accelerator();
  if (!options.devices.count()) options.devices = 1;
  return options;
}

/// The same, without output or files.
inline TrainerOptions quiet(TrainerOptions options = {}) {
  options = on_test_device(options);
  options.enable_checkpointing = options.enable_model_summary = options.enable_progress_bar = options.logger = false;
  return options;
}

/// A linear model whose steps a test can extend or replace.
struct Probe : Module<torch::Tensor> {
  using Extra = std::function<void(const torch::Tensor&, const Step&)>;
  using Module::context;
  using Module::log;
  using Module::log_dict;
  using Module::manual_backward;
  using Module::save_hyperparameters;
  using Module::toggle_optimizer;

  torch::Tensor loss_on(const torch::Tensor& batch) { return (layer(batch) - 1).square().mean(); }

  Loss training_step(const torch::Tensor& batch, const Step& step) override {
    if (in_training) in_training(batch, step);
    return manual ? Loss() : loss_on(batch);
  }

  void validation_step(const torch::Tensor& batch, const Step& step) override {
    if (in_evaluation) in_evaluation(batch, step);
  }

  void test_step(const torch::Tensor& batch, const Step& step) override { validation_step(batch, step); }
  torch::Tensor predict_step(const torch::Tensor& batch, const Step&) override { return batch * 2; }
  bool automatic_optimization() const override { return !manual; }
  Optimization configure_optimizers() override { return optimization ? optimization() : optim::SGD(parameters()); }

  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(1, 1));
  Extra in_training;
  Extra in_evaluation;
  std::function<Optimization()> optimization;
  bool manual = false;
};

/// Logs the next of its `scores` at the end of each epoch, where monitors must still see it in time.
struct Scored : Probe {
  explicit Scored(std::vector<double> list) : scores(std::move(list)) {}
  void on_train_epoch_end(Context& context, const Event&) override { log("score", scores.at(context.current_epoch())); }

  std::vector<double> scores;
};

/// Keeps what it is given.
struct MemoryLogger : Logger {
  void log_metrics(const Scalars& metrics, std::int64_t step) override {
    for (const auto& [key, value] : metrics) series[key].emplace_back(step, value);
  }
  void log_hyperparams(const Value& given) override { hparams = given; }
  void finalize(Status status) override { endings.push_back(status); }

  std::map<std::string, std::vector<std::pair<std::int64_t, double>>> series;
  Value hparams;
  std::vector<Status> endings;
};

/// Gives the numbers 0 to `count - 1` in each epoch.
class Counter : public Stream<torch::Tensor> {
 public:
  explicit Counter(std::int64_t count) : count_(count) {}

  void start(const Epoch&) override { given = 0; }

  std::optional<torch::Tensor> next() override {
    if (given == count_) return std::nullopt;
    return torch::full({1}, given++, torch::kFloat);
  }

  std::int64_t given = 0;

 private:
  std::int64_t count_;
};

/// A data set made of a function.
template <class Sample = torch::Tensor>
class Generated : public Dataset<Sample> {
 public:
  Generated(std::int64_t size, std::function<Sample(const Draw&)> make) : size_(size), make_(std::move(make)) {}

  std::int64_t size() const override { return size_; }
  Sample get(const Draw& draw) const override { return make_(draw); }

 private:
  std::int64_t size_;
  std::function<Sample(const Draw&)> make_;
};

}  // namespace fulgur::test
