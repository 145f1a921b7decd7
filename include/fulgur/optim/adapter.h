#pragma once

#include <memory>

#include <fulgur/optim/optimizer.h>

namespace torch::optim {
class Optimizer;
}

namespace fulgur::optim {

/// Lets the Trainer drive any `torch::optim::Optimizer`, with the parameter groups that it has now:
///
///     return fulgur::optim::Adapter(std::make_shared<torch::optim::LBFGS>(parameters()));
class Adapter final : public Optimizer {
 public:
  explicit Adapter(std::shared_ptr<torch::optim::Optimizer> optimizer);

  /// The name of the adapted class.
  std::string name() const override;

  void add_param_group_with_lr(std::vector<at::Tensor> params, double lr, std::string group_name = {}) override;
  double lr(std::size_t group) const override;
  void set_lr(std::size_t group, double lr) override;

  /// These three know the options of LibTorch's own optimizers only.
  std::optional<double> momentum(std::size_t group) const override;
  void set_momentum(std::size_t group, double momentum) override;
  std::optional<double> weight_decay(std::size_t group) const override;

  /// Holds what the optimizer's `save` writes, in a layout that Python's optimizers can't load.
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  void minimize(const Closure& closure) override;
  bool searches_line() const override;

  std::shared_ptr<torch::optim::Optimizer> optimizer_;
};

}  // namespace fulgur::optim
