#pragma once

// PyTorch's optimizers, with its options, defaults and results.

#include <array>
#include <string>
#include <vector>

#include <fulgur/optim/optimizer.h>

namespace fulgur::optim {

struct SGDOptions {
  /// The share of the gradient that is kept out of the momentum.
  double dampening = 0;
  /// Update all parameters in one kernel. Sparse and complex ones take the plain path by themselves.
  bool fused = true;
  /// The learning rate.
  double lr = 1e-3;
  /// Climb the loss rather than descend it.
  bool maximize = false;
  /// The share of the last update that carries over.
  double momentum = 0;
  /// Use Nesterov's momentum.
  bool nesterov = false;
  /// This times the parameter is added to the gradient.
  double weight_decay = 0;
};

class SGD final : public BasicOptimizer<SGDOptions> {
 public:
  explicit SGD(std::vector<at::Tensor> params, Options options = {}, std::string group_name = {});

 private:
  bool skips_on_device() const override { return true; }
  void check(const Options& options) const override;
  void update(const Options& options, const std::vector<Slot>& slots) override;
};

struct AdamOptions {
  /// Divide by the largest second moment so far.
  bool amsgrad = false;
  /// The decay of the first and the second moment.
  std::array<double, 2> betas{0.9, 0.999};
  /// Added to the denominator.
  double eps = 1e-8;
  /// Update all parameters in one kernel. Complex ones take the plain path by themselves.
  bool fused = true;
  /// The learning rate.
  double lr = 1e-3;
  /// Climb the loss rather than descend it.
  bool maximize = false;
  /// This times the parameter is added to the gradient.
  double weight_decay = 0;
};

class Adam final : public BasicOptimizer<AdamOptions> {
 public:
  explicit Adam(std::vector<at::Tensor> params, Options options = {}, std::string group_name = {});

 private:
  bool skips_on_device() const override { return true; }
  void check(const Options& options) const override;
  void update(const Options& options, const std::vector<Slot>& slots) override;
};

struct AdamWOptions {
  /// Divide by the largest second moment so far.
  bool amsgrad = false;
  /// The decay of the first and the second moment.
  std::array<double, 2> betas{0.9, 0.999};
  /// Added to the denominator.
  double eps = 1e-8;
  /// Update all parameters in one kernel. Complex ones take the plain path by themselves.
  bool fused = true;
  /// The learning rate.
  double lr = 1e-3;
  /// Climb the loss rather than descend it.
  bool maximize = false;
  /// Each step shrinks the parameter by this times the learning rate.
  double weight_decay = 1e-2;
};

class AdamW final : public BasicOptimizer<AdamWOptions> {
 public:
  explicit AdamW(std::vector<at::Tensor> params, Options options = {}, std::string group_name = {});

 private:
  bool skips_on_device() const override { return true; }
  void check(const Options& options) const override;
  void update(const Options& options, const std::vector<Slot>& slots) override;
};

struct RMSpropOptions {
  /// The decay of the squared gradients' average.
  double alpha = 0.99;
  /// Divide by the gradient's deviation rather than its magnitude.
  bool centered = false;
  /// Added to the denominator.
  double eps = 1e-8;
  /// The learning rate.
  double lr = 1e-2;
  /// Climb the loss rather than descend it.
  bool maximize = false;
  /// The share of the last update that carries over.
  double momentum = 0;
  /// This times the parameter is added to the gradient.
  double weight_decay = 0;
};

class RMSprop final : public BasicOptimizer<RMSpropOptions> {
 public:
  explicit RMSprop(std::vector<at::Tensor> params, Options options = {}, std::string group_name = {});

 private:
  bool skips_on_device() const override { return true; }
  void check(const Options& options) const override;
  void update(const Options& options, const std::vector<Slot>& slots) override;
};

struct AdagradOptions {
  /// Added to the denominator.
  double eps = 1e-10;
  /// What the sums of squared gradients start from.
  double initial_accumulator_value = 0;
  /// The learning rate.
  double lr = 1e-2;
  /// How fast the learning rate falls with the steps.
  double lr_decay = 0;
  /// Climb the loss rather than descend it.
  bool maximize = false;
  /// This times the parameter is added to the gradient.
  double weight_decay = 0;
};

class Adagrad final : public BasicOptimizer<AdagradOptions> {
 public:
  explicit Adagrad(std::vector<at::Tensor> params, Options options = {}, std::string group_name = {});

 private:
  bool skips_on_device() const override { return true; }
  void check(const Options& options) const override;
  void update(const Options& options, const std::vector<Slot>& slots) override;
};

}  // namespace fulgur::optim
