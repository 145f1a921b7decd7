#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <fulgur/base/attachment.h>
#include <fulgur/state/state.h>

namespace fulgur {

namespace detail {
struct OptimizerAccess;
class StepObserver;
}  // namespace detail

namespace optim {

/// Parameters that share a learning rate and other options.
struct ParamGroup {
  /// Shown by `LearningRateMonitor`; may be empty.
  std::string name{};
  std::vector<at::Tensor> params{};
  /// What schedulers have noted about the group, such as "initial_lr".
  Scalars scheduling{};
};

/// What an optimizer remembers about one parameter, under PyTorch's names, such as "exp_avg".
using ParamState = std::map<std::string, at::Tensor, std::less<>>;

/// What the Trainer and schedulers need of an optimizer. To write your own, derive from `BasicOptimizer`.
class Optimizer : public Stateful {
 public:
  /// Computes the gradients and returns the loss. LBFGS calls it several times in a step.
  using Closure = std::function<at::Tensor()>;

  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  ~Optimizer() override = default;

  /// Updates the parameters that have a gradient. During `fit` this runs `on_before_optimizer_step` and advances
  /// `global_step`.
  void step(const Closure& closure = {});

  /// Drops the gradients.
  void zero_grad();

  /// The name of the class, such as "AdamW".
  virtual std::string name() const;

  const std::vector<ParamGroup>& param_groups() const { return groups_; }

  /// Adds a group that has the options of the first, but for its learning rate.
  virtual void add_param_group_with_lr(std::vector<at::Tensor> params, double lr, std::string group_name = {}) = 0;

  virtual double lr(std::size_t group) const = 0;
  virtual void set_lr(std::size_t group, double lr) = 0;

  /// The momentum, or the first of Adam's betas; nothing if the optimizer has neither.
  virtual std::optional<double> momentum(std::size_t group) const = 0;
  virtual void set_momentum(std::size_t group, double momentum) = 0;

  virtual std::optional<double> weight_decay(std::size_t group) const = 0;

 private:
  friend class Adapter;
  template <class>
  friend class BasicOptimizer;
  friend detail::OptimizerAccess;

  Optimizer() = default;

  /// Keeps one of each tied parameter: `torch::nn::Module::parameters` lists them once for each owner.
  void add_group(std::vector<at::Tensor> params, std::string name);

  /// Calls `closure` at least once, and updates the parameters.
  virtual void minimize(const Closure& closure) = 0;

  /// Whether its update heeds `skip_`, so that nobody need wait to learn whether a step is to be left out.
  virtual bool skips_on_device() const { return false; }

  /// Whether it decides by the closure's loss how often to call it, as LBFGS does.
  virtual bool searches_line() const { return false; }

  /// These return whether it can. The second takes a parameter out of the first group, with its state.
  virtual bool set_weight_decay(std::size_t /*group*/, double /*weight_decay*/) { return false; }
  virtual bool remove_param(std::size_t /*index*/) { return false; }

  /// By group and parameter.
  using States = std::vector<std::vector<ParamState>>;

  struct Unpacked {
    std::vector<Value> options;
    States states;
  };

  /// To and from the layout of PyTorch's `state_dict`, with each group's options as a `Dict`.
  State pack(const std::vector<Value>& options, const States& states) const;
  Unpacked unpack(const State& state);

  std::vector<ParamGroup> groups_;
  detail::StepObserver* observer_ = nullptr;
  /// During a step that may have to be left out: 1 or 0, on a device.
  at::Tensor skip_;
  /// Owns nothing. Schedulers watch it, to learn that the optimizer is gone.
  detail::Attachment<std::shared_ptr<Optimizer>> self_;
};

/// A parameter that has a gradient, and its state, which is empty at first.
struct Slot {
  const at::Tensor& param;
  ParamState& state;
};

/// An optimizer whose groups each have an `Options` struct of plain values. That has a field `lr`, and may have
/// `betas`, `momentum` and `weight_decay`. Options and states go into checkpoints by themselves.
template <class GroupOptions>
class BasicOptimizer : public Optimizer {
 public:
  using Options = GroupOptions;

  /// Adds parameters with options of their own, also during training.
  void add_param_group(std::vector<at::Tensor> params, Options options, std::string group_name = {}) {
    check(options);
    add_group(std::move(params), std::move(group_name));
    options_.push_back(std::move(options));
    state_.emplace_back(param_groups().back().params.size());
  }

  void add_param_group_with_lr(std::vector<at::Tensor> params, double lr, std::string group_name = {}) final {
    Options like_first = options(0);
    like_first.lr = lr;
    add_param_group(std::move(params), std::move(like_first), std::move(group_name));
  }

  Options& options(std::size_t group) { return options_.at(group); }
  const Options& options(std::size_t group) const { return options_.at(group); }

  double lr(std::size_t group) const final { return options(group).lr; }
  void set_lr(std::size_t group, double lr) final { options(group).lr = lr; }

  std::optional<double> momentum(std::size_t group) const final {
    const double* field = momentum_field(options(group));
    return field ? std::optional(*field) : std::nullopt;
  }

  void set_momentum(std::size_t group, double momentum) final {
    if (double* field = momentum_field(options(group))) *field = momentum;
  }

  std::optional<double> weight_decay(std::size_t group) const final {
    if constexpr (requires { &Options::weight_decay; }) return options(group).weight_decay;
    return std::nullopt;
  }

  State state_dict() const override {
    std::vector<Value> described;
    described.reserve(options_.size());
    for (const Options& group : options_) described.push_back(detail::to_value(group));
    return pack(described, state_);
  }

  /// As in PyTorch, the saved options replace those that the optimizer was made with.
  void load_state_dict(const State& state) override {
    Unpacked saved = unpack(state);
    for (std::size_t group = 0; group < options_.size(); ++group) {
      detail::from_value(saved.options[group], options_[group], name());
      check(options_[group]);
    }
    state_ = std::move(saved.states);
  }

 protected:
  /// Throws if `options` make no sense.
  virtual void check(const Options& /*options*/) const {}

  /// Updates the parameters of one group, with autograd off.
  virtual void update(const Options& options, const std::vector<Slot>& slots) = 0;

 private:
  static auto momentum_field([[maybe_unused]] auto& options) {
    if constexpr (requires { options.betas; }) {
      return &std::get<0>(options.betas);
    } else if constexpr (requires { options.momentum; }) {
      return &options.momentum;
    } else {
      return nullptr;
    }
  }

  bool set_weight_decay([[maybe_unused]] std::size_t group, [[maybe_unused]] double weight_decay) final {
    constexpr bool has_it = requires(Options own) { own.weight_decay = 0.0; };
    if constexpr (has_it) options(group).weight_decay = static_cast<decltype(Options::weight_decay)>(weight_decay);
    return has_it;
  }

  bool remove_param(std::size_t index) final {
    groups_.front().params.erase(groups_.front().params.begin() + static_cast<std::ptrdiff_t>(index));
    state_.front().erase(state_.front().begin() + static_cast<std::ptrdiff_t>(index));
    return true;
  }

  void minimize(const Closure& closure) final {
    closure();
    const c10::AutoGradMode no_grad(false);
    for (std::size_t group = 0; group < options_.size(); ++group) {
      const std::vector<at::Tensor>& params = param_groups()[group].params;
      std::vector<Slot> slots;
      slots.reserve(params.size());
      for (std::size_t i = 0; i < params.size(); ++i) {
        if (params[i].grad().defined()) slots.push_back({params[i], state_[group][i]});
      }
      if (!slots.empty()) update(options_[group], slots);
    }
  }

  std::vector<Options> options_;
  States state_;
};

}  // namespace optim
}  // namespace fulgur
