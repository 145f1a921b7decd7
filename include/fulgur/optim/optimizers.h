#pragma once

// PyTorch's optimizers, with its options, defaults and results.

#include <array>
#include <string>
#include <vector>

#include <fulgur/optim/optimizer.h>

namespace fulgur::optim {

struct SGDOptions {
  double dampening = 0;
  /// Update all parameters in one kernel. Sparse and complex ones take the plain path by themselves.
  bool fused = true;
  double lr = 1e-3;
  bool maximize = false;
  double momentum = 0;
  bool nesterov = false;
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
  bool amsgrad = false;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  /// Update all parameters in one kernel. Complex ones take the plain path by themselves.
  bool fused = true;
  double lr = 1e-3;
  bool maximize = false;
  /// Added to the gradient.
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
  bool amsgrad = false;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  bool fused = true;
  double lr = 1e-3;
  bool maximize = false;
  /// Shrinks the parameter itself.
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
  double alpha = 0.99;
  bool centered = false;
  double eps = 1e-8;
  double lr = 1e-2;
  bool maximize = false;
  double momentum = 0;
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
  double eps = 1e-10;
  double initial_accumulator_value = 0;
  double lr = 1e-2;
  double lr_decay = 0;
  bool maximize = false;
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
