#include "loops/learner.h"

#include <cmath>
#include <unordered_set>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "core/monitor.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "loops/optimization_checks.h"
#include "optim/gradients.h"

namespace fulgur::detail {
namespace {

struct NoOptions {
  double lr = 0;
};

/// Stands in for a module's missing optimizer, so that steps are counted and hooks run as usual.
class NoOptimizer final : public optim::BasicOptimizer<NoOptions> {
  void update(const Options&, const std::vector<optim::Slot>&) override {}
};

NamedTensors all_parameters(Run& run) {
  NamedTensors found = distinct_parameters(run.module());
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : found) seen.insert(parameter.unsafeGetTensorImpl());
  for (const auto& optimizer : run.optimization().optimizers()) {
    for (const at::Tensor& parameter : parameters_of(*optimizer)) {
      if (seen.insert(parameter.unsafeGetTensorImpl()).second) found.emplace_back("(not in the module)", parameter);
    }
  }
  return found;
}

std::vector<at::Tensor> tensors_of(const NamedTensors& named) {
  const auto tensors = std::views::values(named);
  return {tensors.begin(), tensors.end()};
}

void check_weight(const DeviceScalar& weight) {
  const at::Tensor& tensor = weight.on_device();
  if (tensor.defined() && capabilities_of(tensor.device()).asserts)
    return at::_assert_async(tensor.isfinite().logical_and(tensor >= 0), "The loss's weight is no count of 0 or more.");
  require(std::isfinite(weight.read()) && weight.read() >= 0,
          "Trainer: the loss has the weight {}. Give a count of 0 or more.", weight.read());
}

at::Tensor multiplied(const at::Tensor& loss, const DeviceScalar& factor) {
  if (factor.is_known_as(1)) return loss;
  const at::Tensor wide = loss.to(at::promote_types(loss.scalar_type(), at::kFloat));
  return factor.on_device().defined() ? wide * factor.as_tensor(wide.device(), wide.scalar_type())
                                      : wide * factor.read();
}

}  // namespace

// Reading a copy leaves the numbers on their device, so that saving doesn't change how the run goes on.
State Learner::Accumulation::state_dict() const {
  return State::Dict{{"weight", DeviceScalar(weight).read()},
                     {"losses_have_weights", State::of(losses_have_weights)},
                     {"overflowed", DeviceScalar(overflowed).read() != 0}};
}

void Learner::Accumulation::load_state_dict(const State& state) {
  weight = state.at("weight").as<double>();
  losses_have_weights = state.at("losses_have_weights").as<std::optional<bool>>();
  overflowed = state.at("overflowed").as<bool>() ? 1 : 0;
}

Learner::Learner(Run& run)
    : run_(run),
      automatic_(run.automatic_optimization()),
      manual_backward_(run.route_backward(std::bind_front(&Learner::manual_backward, this))) {
  run.configure_optimizers();
  check_optimization(run);
  parameters_ = all_parameters(run);
  if (run.options().precision == Precision::Mixed16) scaler_.emplace(run.device());
  const auto& optimizers = run.optimization().optimizers();
  optimizer_ = optimizers.empty() ? std::make_shared<NoOptimizer>() : optimizers.front();
  OptimizerAccess::observe(*optimizer_, this);
  for (const auto& optimizer : optimizers) OptimizerAccess::observe(*optimizer, this);
}

Learner::~Learner() {
  for (const auto& optimizer : run_.optimization().optimizers()) OptimizerAccess::observe(*optimizer, nullptr);
}

void Learner::join_ranks() {
  const Group& group = run_.group();
  if (run_.ranks().on()) virtual_gradients_.emplace(group, run_.device(), run_.ranks().total(), parameters_);
  if (group.size() == 1) return;
  NamedTensors all = parameters_;
  // A resumed rank gets its own buffers back later.
  std::ranges::move(distinct_buffers(run_.module()), std::back_inserter(all));
  check_alike(group, all);
  copy_from_rank_zero(group, all);
  // Ranks could send a bucket between different batch norms, and NCCL needs one order over all its communicators.
  const bool overlaps = !run_.options().sync_batchnorm;
  if (!virtual_gradients_) exchange_.emplace(group, parameters_, run_.consensus(), accumulation_.weight, overlaps);
  if (run_.options().sync_batchnorm) sync_batch_norm_.emplace(group, run_.module());
}

at::Tensor Learner::learn() {
  at::Tensor loss;
  if (!automatic_) {
    loss = training_step().tensor();
  } else if (run_.cursor().accumulating()) {
    loss = compute_gradients();
  } else {
    const auto closure = [&] {
      if (exchange_) exchange_->expect();
      loss = compute_gradients();
      // LBFGS decides by the loss how often to call this, and the ranks must decide alike.
      return exchange_ && optimizer_->name() == "LBFGS" ? run_.group().all_reduce(loss, Reduce::Mean) : loss;
    };
    run_.within(site::optimizer_step, [&] { optimizer_->step(std::cref(closure)); });
  }
  if (audit_) audit_->pause();
  return loss.defined() ? loss.detach() : loss;
}

Loss Learner::training_step() {
  if (audit_) audit_->step_begins();
  Loss loss = run_.training_step();
  if (audit_ && automatic_) audit_->loss_is(loss.tensor());
  return loss;
}

at::Tensor Learner::compute_gradients() {
  if (virtual_gradients_) return compute_in_turns();
  const Loss loss = training_step();
  start_group();
  return learn_from(loss, accumulation_.weight);
}

at::Tensor Learner::compute_in_turns() {
  start_group();
  virtual_gradients_->begin();
  at::Tensor first_loss;
  run_.take_turns([&](std::int64_t lane) {
    DeviceScalar weight = 0;
    const at::Tensor loss = learn_from(training_step(), weight);
    if (audit_) audit_->pause();
    if (lane == 0) first_loss = loss;
    virtual_gradients_->take(weight);
  });
  accumulation_.weight = accumulation_.weight + virtual_gradients_->finish();
  return first_loss;
}

void Learner::start_group() {
  if (run_.event().step.batch_idx % run_.accumulate_grad_batches() != 0) return;
  const ScopedValue about(run_.event().optimizer, optimizer_.get());
  run_.call(site::on_before_zero_grad);
  optimizer_->zero_grad();
  accumulation_ = {};
}

at::Tensor Learner::learn_from(const Loss& loss, DeviceScalar& weight) {
  if (!loss.tensor().defined()) return {};
  const bool has_weight = loss.weight_ || loss.weight_tensor_.defined();
  require(std::exchange(accumulation_.losses_have_weights, has_weight).value_or(has_weight) == has_weight,
          "Trainer: of the losses of one optimizer step, some have a weight and some have none. Give each a weight.");
  if (!has_weight) {
    const std::int64_t group_size = run_.accumulate_grad_batches();
    at::Tensor share = group_size == 1 ? loss.tensor() : loss.tensor() / group_size;
    learn_from_share(share, 1);
    return share;
  }
  const DeviceScalar own_weight = loss.weight_ ? *loss.weight_ : DeviceScalar::of(loss.weight_tensor_);
  check_weight(own_weight);
  if (own_weight.is_known_as(0)) return {};  // The mean over nothing is NaN.
  weight = weight + own_weight;
  if (own_weight.on_device().defined()) return learn_from_device_weight(loss.tensor(), own_weight);
  learn_from_share(loss.tensor(), own_weight);
  return loss.tensor();
}

at::Tensor Learner::learn_from_device_weight(const at::Tensor& loss, const DeviceScalar& weight) {
  if (!mask_) mask_.emplace(tensors_of(parameters_));
  const at::Tensor is_empty = weight.on_device() == 0;
  const auto masking = mask_->apply(is_empty);
  at::Tensor share = at::where(is_empty, 0, loss);
  learn_from_share(share, weight);
  return share;
}

void Learner::learn_from_share(const at::Tensor& share, const DeviceScalar& weight) {
  // Virtual ranks' gradients are only summed, and dividing a loss costs less than dividing them.
  backward(share, virtual_gradients_ ? weight / static_cast<double>(run_.ranks().total()) : weight,
           {.sync_gradients = !run_.cursor().accumulating()});
}

void Learner::manual_backward(const at::Tensor& loss, const BackwardOptions& options) {
  if (audit_) audit_->loss_is(loss);
  // Buckets have no envelope, so a rank that leaves a backward pass out would only show as a timeout.
  if (exchange_ && options.sync_gradients) meet(run_.group(), "manual_backward");
  backward(loss, 1, options);
}

void Learner::backward(const at::Tensor& loss, const DeviceScalar& factor, const BackwardOptions& options) {
  require(loss.defined(), "manual_backward: the loss is undefined. Pass a tensor that has a value.");
  require(loss.numel() == 1, "Trainer: the loss has the shape {}, but must be one number. Reduce it, as with mean().",
          loss.sizes());
  require(loss.requires_grad(),
          "Trainer: the loss doesn't depend on any parameter that needs a gradient. Check for detach(), item(), "
          "NoGradGuard and frozen layers, or return {{}} to skip the batch.");
  const ScopedValue about(run_.event().loss, loss);
  run_.call(site::on_before_backward);
  const DeviceScalar scale = scaler_ ? scaler_->scale() : 1;
  // A manual module may read or clip its gradients at any time, so they are scaled only for the length of the pass.
  const bool rescales = scaler_ && !automatic_;
  const auto pass = [&] { run_.module_backward(multiplied(loss, factor * scale), options); };
  if (rescales) multiply_gradients(tensors_of(parameters_), scale);
  if (exchange_ && options.sync_gradients) {
    exchange_->during(pass, !automatic_ || run_.options().find_unused_parameters);
  } else {
    pass();
  }
  if (rescales) multiply_gradients(tensors_of(parameters_), 1 / scale);
  run_.call(site::on_after_backward);
}

void Learner::gradients_ready(optim::Optimizer& optimizer) {
  if (audit_) audit_->pause();
  if (exchange_) exchange_->complete();
  const DeviceScalar& weight = accumulation_.weight;
  // Where the host knows of weights that are all 0, there has been no backward pass.
  const DeviceScalar is_empty = weight.on_device().defined() ? weight.is_zero() : 0;
  const DeviceScalar per_weight = 1 / (weight + weight.is_zero());
  if (scaler_) {
    // An overflow on any rank has spread to all with the average.
    accumulation_.overflowed =
        scaler_->unscale(parameters_of(optimizer), automatic_ ? per_weight / scaler_->scale() : 1);
  } else if (!per_weight.is_known_as(1)) {
    multiply_gradients(parameters_of(optimizer), per_weight);
  }
  if (audit_) audit_->gradients_are_ready();
  const ScopedValue about(run_.event().optimizer, &optimizer);
  run_.call(site::on_before_optimizer_step);
  if (automatic_) run_.clip_gradients(optimizer);
  OptimizerAccess::skip_if(optimizer, accumulation_.overflowed + is_empty);
}

void Learner::stepped() {
  ++run_.cursor().global_step;
  run_.precision().weights_changed();
  if (audit_) audit_->weights_have_changed();
}

void Learner::step_schedulers(Interval interval, bool with_metric) {
  if (!automatic_) return;
  const Cursor& cursor = run_.cursor();
  const std::int64_t count = interval == Interval::Step ? cursor.batches : cursor.epoch + 1;
  for (const auto& [optimizer, options, scheduler] : run_.optimization().schedules()) {
    if (options.interval != interval || scheduler->needs_metric() != with_metric) continue;
    if (count % options.frequency != 0) continue;
    if (interval == Interval::Step && accumulation_.overflowed.read() != 0) return;
    if (!with_metric) {
      scheduler->step();
    } else if (const auto value = monitored_value(run_, "ReduceLROnPlateau", options.monitor, options.strict)) {
      scheduler->step(value);
    } else if (!std::exchange(warned_of_monitor_, true)) {
      warn("ReduceLROnPlateau: monitor {:?} has no value, and the scheduler waits until it has.", options.monitor);
    }
  }
}

}  // namespace fulgur::detail
