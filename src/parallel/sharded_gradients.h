#pragma once

#include "parallel/gradient_exchange.h"
#include "sharding/sharding.h"

namespace fulgur::detail {

/// Averages the gradients of each unit as soon as the backward pass has made them, and keeps this rank's rows.
class ShardedGradients final : public GradientReducer {
 public:
  /// `replicated` averages the parameters that aren't sharded, and carries the ranks' requests.
  ShardedGradients(Sharding& sharding, std::unique_ptr<GradientExchange> replicated);
  ShardedGradients(const ShardedGradients&) = delete;
  ShardedGradients& operator=(const ShardedGradients&) = delete;
  ~ShardedGradients() override;

  void add_parameters(const NamedTensors& added) override { replicated_->add_parameters(added); }
  void expect_step() override;
  at::Tensor accumulate(BatchWork& work, DeviceScalar& weight) override;
  void backward(c10::function_ref<void()> pass, bool is_last) override;
  void finish() override;
  void agree() override { replicated_->agree(); }

 private:
  struct Member {
    at::Tensor parameter;
    /// Its sharded gradient, while autograd is to find none in its place.
    at::Tensor mean{};
    std::function<void()> unhook{};
  };

  /// Collective, once for each batch, also on a rank that has no backward pass.
  void run_pass(c10::function_ref<void()> pass);
  void begin_pass();
  void gradient_is_ready(std::size_t unit);
  void average(std::size_t unit);

  Sharding& sharding_;
  Units& units_;
  std::unique_ptr<GradientExchange> replicated_;
  /// Both by unit.
  std::vector<std::vector<Member>> members_;
  std::vector<std::int64_t> awaited_;
  bool has_passed_ = false;
  bool is_in_pass_ = false;
};

}  // namespace fulgur::detail
