#pragma once

// What the optimizers' update rules share. They are written over lists of tensors, so that a device gets a number of
// launches that doesn't depend on the number of parameters.

#include <functional>
#include <string_view>
#include <vector>

#include <ATen/ATen.h>

#include <fulgur/optim/optimizer.h>

namespace fulgur::detail {

using Tensors = std::vector<at::Tensor>;

/// The fused kernel that a rule would like to use.
enum class Fusion { None, Adam, Sgd };

/// Parameters that one kernel can update together. Its lists have a tensor for each, laid out like the parameter.
/// Complex ones are pairs of real numbers, which is how PyTorch's optimizers treat them.
class Bucket {
 public:
  /// Sorts the `slots` of `optimizer`, which must go on to update them.
  static std::vector<Bucket> sort(const optim::Optimizer& optimizer, const std::vector<optim::Slot>& slots,
                                  Fusion fusion);

  bool is_fused() const { return is_fused_; }
  bool is_sparse() const { return grads_.front().is_sparse(); }
  void require_dense(std::string_view optimizer) const;

  const std::vector<optim::Slot>& slots() const { return slots_; }
  const Tensors& params() const { return params_; }
  const Tensors& grads() const { return grads_; }

  /// The gradients after `maximize` and coupled weight decay.
  Tensors effective_grads(bool maximize, double weight_decay) const;

  /// The state `name`, which is filled with `initial` on first use.
  Tensors state(std::string_view name, double initial = 0) const;

  /// Set if only the device knows whether this step is to be left out. The fused kernels take it as `found_inf`.
  const std::optional<at::Tensor>& skip() const { return skip_; }

  /// Runs `update`, which changes the parameters and `states`. If the step is left out, they get their values back.
  void unless_skipped(const std::vector<Tensors>& states, const std::function<void()>& update) const;

  /// Adds one to the state "step", a float tensor as in PyTorch, unless the step is left out.
  Tensors count_step() const;

  /// Both call `of_step` with the count of steps: as a double, or as a tensor if only the device knows it.
  void divide(const Tensors& tensors, const auto& of_step) const {
    if (skip_) return at::_foreach_div_(tensors, for_each_element(of_step(stacked_steps())));
    at::_foreach_div_(tensors, for_each_parameter(of_step));
  }

  /// Adds `of_step(step) * numerator / denominator` to each parameter. It may change `denominators`.
  void add_quotients(const Tensors& numerators, const Tensors& denominators, const auto& of_step) const {
    if (!skip_) return at::_foreach_addcdiv_(params_, numerators, denominators, for_each_parameter(of_step));
    divide(denominators, of_step);
    at::_foreach_addcdiv_(params_, numerators, denominators);
  }

 private:
  Bucket(bool is_fused, bool is_open) : is_fused_(is_fused), is_open_(is_open) {}

  void add(const optim::Slot& slot);
  at::Tensor stacked_steps() const;
  Tensors for_each_element(const at::Tensor& by_parameter) const;
  std::vector<at::Scalar> for_each_parameter(const std::function<double(double)>& of_step) const;

  bool is_fused_;
  /// Whether more parameters of its kind may join.
  bool is_open_;
  std::optional<at::Tensor> skip_;
  std::vector<optim::Slot> slots_;
  Tensors params_;
  Tensors grads_;
};

}  // namespace fulgur::detail
