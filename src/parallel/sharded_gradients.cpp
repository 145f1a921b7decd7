#include <algorithm>

#include "base/messages.h"
#include "distributed/access.h"
#include "libtorch/autograd.h"
#include "parallel/gradient_exchange.h"
#include "parallel/sharded.h"

namespace fulgur::detail {
namespace {

/// Averages the gradients of each unit as soon as the backward pass has made them, and keeps this rank's rows.
class ShardedGradients final : public GradientReducer {
 public:
  /// `replicated` averages the parameters that aren't sharded, and carries the ranks' requests.
  ShardedGradients(Sharding& sharding, std::unique_ptr<GradientExchange> replicated)
      : sharding_(sharding), units_(*sharding.units()), replicated_(std::move(replicated)), members_(units_.size()) {
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      for (const auto& [name, parameter] : units_.parameters_of(unit)) members_[unit].push_back({parameter});
    }
  }

  ~ShardedGradients() override {
    for (const std::vector<Member>& members : members_) {
      for (const Member& member : members) {
        if (member.unhook) member.unhook();
      }
    }
  }

  void add_parameters(const NamedTensors& added) override { replicated_->add_parameters(added); }

  void expect_step() override {
    has_passed_ = false;
    replicated_->expect_step();
  }

  at::Tensor accumulate(BatchWork& work, DeviceScalar& weight) override {
    has_passed_ = false;
    const Loss loss = [&] {
      const auto in_step = sharding_.in_step(Units::Direction::Forward);
      return work.forward(0);
    }();
    work.zero_grad();
    at::Tensor share = work.backward(loss, weight);
    if (!has_passed_) run_pass([] {});
    return share;
  }

  void backward(c10::function_ref<void()> pass, bool is_last) override {
    replicated_->backward([&] { run_pass(pass); }, is_last);
  }

  void finish() override {
    if (!has_passed_) run_pass([] {});
    replicated_->finish();
  }

  void agree() override { replicated_->agree(); }

 private:
  struct Member {
    at::Tensor parameter;
    /// Its sharded gradient, while autograd is to find none in its place.
    at::Tensor mean{};
    std::function<void()> unhook{};
  };

  /// Collective, once for each batch, also on a rank that has no backward pass.
  void run_pass(c10::function_ref<void()> pass) {
    has_passed_ = true;
    begin_pass();
    {
      const auto in_step = sharding_.in_step(Units::Direction::Backward);
      const ScopedValue in_pass(is_in_pass_, true);
      pass();
    }
    const Sharding::Plain plain;
    std::vector<std::int64_t> unaveraged;
    for (std::int64_t unit = 0; unit < std::ssize(members_); ++unit) {
      if (std::ranges::any_of(members_[unit], [](const Member& one) { return one.parameter.grad().defined(); }))
        unaveraged.push_back(unit);
    }
    units_.serve([this](std::size_t unit) { average(unit); }, std::move(unaveraged));
    for (std::vector<Member>& members : members_) {
      for (Member& member : members) {
        if (member.mean.defined()) member.parameter.mutable_grad() = std::exchange(member.mean, {});
      }
    }
  }

  void begin_pass() {
    awaited_.assign(members_.size(), 0);
    for (std::size_t unit = 0; unit < members_.size(); ++unit) {
      for (std::size_t i = 0; Member& member : members_[unit]) {
        const at::Tensor& parameter = member.parameter;
        require(Deferred::of(parameter) == units_.shards_of(unit)[i],
                "Trainer: the sharded parameter {:?} was given other memory, as by set_data or to. Change its values "
                "with copy_.",
                units_.parameters_of(unit)[i].first);
        ++i;
        member.mean = Deferred::of(parameter.grad()) ? std::exchange(parameter.mutable_grad(), {}) : at::Tensor();
        if (!parameter.requires_grad()) continue;
        ++awaited_[unit];
        if (!member.unhook) member.unhook = after_accumulation(parameter, [this, unit] { gradient_is_ready(unit); });
      }
    }
  }

  void gradient_is_ready(std::size_t unit) {
    require(is_in_pass_,
            "Trainer: a sharded model has one backward pass for each batch. Return all terms as the loss.");
    if (--awaited_[unit] != 0) return;
    const Sharding::Plain plain;
    units_.ask_to_average(unit);
    average(unit);
  }

  // A parameter that has a gradient on no rank keeps none.
  void average(std::size_t unit) {
    std::vector<bool> own;
    for (const Member& member : members_[unit]) own.push_back(member.parameter.grad().defined());
    const auto by_rank = from_all(sharding_.mesh().all, "averaging sharded gradients", own);
    std::vector<Member*> members;
    std::vector<const ShardedStorage*> shards;
    std::vector<at::Tensor> gradients;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (std::ranges::none_of(by_rank, [i](const std::vector<bool>& has) { return has[i]; })) continue;
      shards.push_back(units_.shards_of(unit)[i]);
      gradients.push_back(std::exchange(members.emplace_back(&members_[unit][i])->parameter.mutable_grad(), {}));
    }
    if (shards.empty()) return;
    const std::vector<at::Tensor> rows = mean_rows(sharding_.mesh(), shards, std::move(gradients));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      at::Tensor& mean = members[i]->mean;
      if (mean.defined()) {
        Deferred::of<ShardedStorage>(mean)->rows.add_(rows[i]);
      } else {
        mean = Deferred::make<ShardedStorage>("the gradient of " + shards[i]->name, shards[i]->layout, shards[i]->split,
                                              rows[i]);
      }
    }
  }

  Sharding& sharding_;
  Units& units_;
  std::unique_ptr<GradientExchange> replicated_;
  /// Both by unit.
  std::vector<std::vector<Member>> members_;
  std::vector<std::int64_t> awaited_;
  bool has_passed_ = false;
  bool is_in_pass_ = false;
};

}  // namespace

std::unique_ptr<GradientReducer> Sharded::attach(const GradientSource& source, Consensus& consensus) {
  share_model(source);
  plan(source.module);
  NamedTensors whole = source.parameters;
  std::erase_if(whole, [](const auto& named) { return Deferred::of(named.second); });
  const GradientSource rest{source.module, whole, source.loss_weight, source.automatic_optimization};
  return std::make_unique<ShardedGradients>(
      *sharding_, std::make_unique<GradientExchange>(group_, rest, options_, consensus, /*sends_early=*/false));
}

}  // namespace fulgur::detail
