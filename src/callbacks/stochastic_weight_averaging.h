#pragma once

#include <fulgur/base/amount.h>
#include <fulgur/core/callback.h>
#include <fulgur/optim/scheduler.h>

namespace fulgur::detail {

/// Lightning's callback of this name, for its configs. From `swa_epoch_start` on, the learning rate goes to `swa_lrs`
/// in place of the schedule, and the weights at the start of each epoch are averaged. The module ends with that
/// average.
class StochasticWeightAveraging : public Callback {
 public:
  enum class Annealing { Cos, Linear };

  struct Options {
    std::int64_t annealing_epochs = 10;
    Annealing annealing_strategy = Annealing::Cos;
    Amount swa_epoch_start = 0.8;
    optim::PerGroup<double> swa_lrs = 0.0;

    static constexpr auto meanings = R"(
      annealing_epochs: Epochs in which the learning rate goes to swa_lrs
      annealing_strategy: The way that it takes
      swa_epoch_start: The first epoch to average, counted from 1, or its share of max_epochs
      swa_lrs: The learning rate while averaging)";
  };

  explicit StochasticWeightAveraging(Options options);

  void on_fit_start(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;
  void on_save_checkpoint(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  std::int64_t first_epoch(const Context& context) const;
  void set_learning_rates(Context& context);

  Options options_;
  /// One for each of the module's distinct parameters, from the first update on.
  std::vector<at::Tensor> averages_;
  /// Once the module has the average, the weights from which a run with higher limits goes on.
  State trained_;
  std::int64_t updates_ = 0;
  /// Those of the optimizer's groups when averaging began.
  std::vector<double> first_lrs_;
  /// Whether its state is that of an earlier `fit`, rather than new or loaded.
  bool is_used_ = false;
};

}  // namespace fulgur::detail
