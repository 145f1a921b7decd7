#include "loops/updater.h"

#include <cmath>
#include <ranges>
#include <unordered_set>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "checkpoint/parameters.h"
#include "core/features.h"
#include "core/monitor.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "libtorch/autograd.h"
#include "libtorch/tensors.h"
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

std::size_t count_groups(const Optimization& optimization) {
  std::size_t count = 0;
  for (const auto& optimizer : optimization.optimizers()) count += optimizer->param_groups().size();
  return count;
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

void check_automatic(const Optimization& optimization) {
  require(optimization.optimizers().size() <= 1,
          "Trainer: configure_optimizers returned {} optimizers, and the Trainer can't know when to step which. "
          "Override automatic_optimization() to return false, and step them in training_step.",
          optimization.optimizers().size());
  if (optimization.optimizers().empty()) warn("configure_optimizers returned no optimizer, so fit changes no weights.");
  for (const auto& [optimizer, options, scheduler] : optimization.schedules()) {
    require(!scheduler->needs_metric() || !options.monitor.empty(),
            "Trainer: a scheduler such as ReduceLROnPlateau needs a value to watch. Pass {{.monitor = \"val_loss\"}} "
            "after it in configure_optimizers.");
  }
}

}  // namespace

// Reading a copy leaves the numbers on their device, so that saving doesn't change how the run goes on.
State Updater::Accumulation::state_dict() const {
  State state = State::Dict{{"weight", DeviceScalar(weight).read()},
                            {"losses_have_weights", State::of(losses_have_weights)},
                            {"overflowed", DeviceScalar(overflowed).read() != 0}};
  if (size) state["size"] = *size;
  state["unit"] = unit ? State(DeviceScalar(*unit).read()) : State();
  return state;
}

Updater::Accumulation Updater::Accumulation::from_state(const State& state) {
  return {.weight = state.at("weight").as<double>(),
          .losses_have_weights = state.at("losses_have_weights").as<std::optional<bool>>(),
          .overflowed = state.at("overflowed").as<bool>() ? 1.0 : 0.0,
          .size = state.find("size") ? std::optional(state.at("size").as<std::int64_t>()) : std::nullopt,
          .unit = state.find("unit") ? state.at("unit").as<std::optional<double>>() : 1};
}

Updater::Updater(CallParts& parts, std::function<void()> count_step)
    : parts_(parts),
      count_step_(std::move(count_step)),
      automatic_(parts.model.automatic_optimization()),
      attachment_(ModuleAccess::attach_backward(parts.model, *this)) {
  parts.trainer.optimization =
      user_.within(site::configure_optimizers, [&] { return parts.model.configure_optimizers(); });
  for (const auto& optimizer : optimization_.optimizers()) parts.settings.transfer.bring_along(optimizer);
  if (automatic_) check_automatic(optimization_);
  const auto* plan = parts.planner.accumulation_plan();
  const bool plans_to_accumulate = plan != nullptr && std::ranges::max(std::views::values(*plan)) > 1;
  Features(parts.context).add(Feature::Accumulation, plans_to_accumulate).check();
  if (options_.precision == Precision::Mixed16) scaler_.emplace(parts.settings.device);
  const auto& optimizers = optimization_.optimizers();
  optimizer_ = optimizers.empty() ? std::make_shared<NoOptimizer>() : optimizers.front();
  OptimizerAccess::observe(*optimizer_, this);
  for (const auto& optimizer : optimizers) OptimizerAccess::observe(*optimizer, this);
}

Updater::~Updater() {
  for (const auto& optimizer : optimization_.optimizers()) OptimizerAccess::observe(*optimizer, nullptr);
}

void Updater::follow_optimizers() {
  const std::size_t count = count_groups(optimization_);
  if (std::exchange(group_count_, count) == count) return;
  std::unordered_set<const void*> known;
  for (const auto& [name, parameter] : parameters_) known.insert(identity_of(parameter));
  NamedTensors added = all_parameters(parts_.module(), optimization_);
  std::erase_if(added, [&](const auto& named) { return known.contains(identity_of(named.second)); });
  if (added.empty()) return;
  parameters_.insert(parameters_.end(), added.begin(), added.end());
  mask_.reset();
  reducer_->add_parameters(added);
}

void Updater::attach() {
  parameters_ = all_parameters(parts_.module(), optimization_);
  group_count_ = count_groups(optimization_);
  mask_.reset();
  reducer_.reset();
  reducer_ =
      parts_.parallelism->attach({parts_.module(), parameters_, accumulation_.weight, automatic_}, parts_.consensus);
}

at::Tensor Updater::update(BatchScope& batch) {
  const ScopedValue current(batch_, &batch);
  follow_optimizers();
  const bool begins_group = (user_.event().step.batch_idx - cursor_.group_start) % cursor_.accumulate_grad_batches == 0;
  // Virtual ranks each have buffers of their own.
  if (options_.skip_nonfinite_steps && automatic_ && begins_group && !options_.virtual_ranks)
    buffers_.take(parts_.module());
  at::Tensor loss;
  if (!automatic_) {
    loss = forward(0).tensor();
  } else if (cursor_.accumulating()) {
    loss = compute_gradients();
  } else {
    const auto closure = [&] {
      reducer_->expect_step();
      return loss = compute_gradients();
    };
    user_.within(site::optimizer_step, [&] { optimizer_->step(std::cref(closure)); });
  }
  if (audit_) audit_->pause();
  return loss.defined() ? loss.detach() : loss;
}

void Updater::resize_group(const FitState& saved) {
  if (accumulation_.losses_have_weights == true) return;
  const Cursor& earlier = saved.cursor;
  const std::int64_t earlier_size = accumulation_.size.value_or(earlier.accumulate_grad_batches);
  const std::int64_t done = earlier_size - (earlier.accumulate_grad_batches - earlier.batches_in_group());
  // Batches count alike whatever their size, as in any group without weights. So only the number of ranks matters.
  const std::int64_t ranks = parts_.parallelism->ranks().total;
  const std::int64_t counts_as = std::max<std::int64_t>((done * std::ssize(saved.ranks) + ranks / 2) / ranks, 1);
  const std::int64_t size = counts_as + cursor_.accumulate_grad_batches - cursor_.batches_in_group();
  accumulation_.size = size == cursor_.accumulate_grad_batches ? std::nullopt : std::optional(size);
  if (counts_as == done && size == earlier_size) return;
  scale_gradients(static_cast<double>(earlier_size * counts_as) / static_cast<double>(size * done));
}

void Updater::scale_gradients(double factor) { multiply_gradients(tensors_of(parameters_), factor); }

bool Updater::has_narrow_gradients() const {
  return options_.precision == Precision::True16 || options_.precision == Precision::Mixed16;
}

void Updater::step_on_accumulated() {
  keeps_gradients_ = false;
  reducer_->expect_step();
  user_.within(site::optimizer_step, [&] { optimizer_->step(); });
  if (audit_) audit_->pause();
}

at::Tensor Updater::compute_gradients() {
  at::Tensor loss = reducer_->accumulate(*this, accumulation_.weight);
  batch_->show(0);
  return loss;
}

void Updater::zero_grad() {
  if (std::exchange(keeps_gradients_, false) ||
      (user_.event().step.batch_idx - cursor_.group_start) % cursor_.accumulate_grad_batches != 0)
    return;
  const ScopedValue about(user_.event().optimizer, optimizer_.get());
  user_.call(site::on_before_zero_grad);
  optimizer_->zero_grad();
  // The latest step's weight is the best guess at this one's. After a small one, the unit shrinks only by degrees.
  std::optional<DeviceScalar> unit;
  if (has_narrow_gradients() && accumulation_.unit)
    unit = accumulation_.weight.combined(*accumulation_.unit / 2, Reduce::Max);
  accumulation_ = {.unit = accumulation_.weight.is_known_as(0) && unit ? accumulation_.unit : unit};
}

Loss Updater::forward(std::int64_t index) {
  batch_->show(index);
  if (audit_) audit_->step_begins(user_.event().batch);
  Loss loss = step_.forward();
  follow_optimizers();
  if (audit_ && automatic_) audit_->loss_is(loss.tensor());
  return loss;
}

at::Tensor Updater::backward(const Loss& loss, DeviceScalar& weight) {
  if (has_narrow_gradients() && !accumulation_.unit) {
    const double first = from_rank_zero(parts_.group, "weighting the loss", loss.weight().value_or(0));
    accumulation_.unit =
        (std::isfinite(first) && first > 0 ? first : 1) * static_cast<double>(cursor_.accumulate_grad_batches);
  }
  at::Tensor share;
  if (loss.tensor().defined()) {
    const std::optional<DeviceScalar> own_weight = ModuleAccess::weight_of(loss);
    const bool has_weight = own_weight.has_value();
    require(std::exchange(accumulation_.losses_have_weights, has_weight).value_or(has_weight) == has_weight,
            "Trainer: of the losses of one optimizer step, some have a weight and some have none. Give each a weight.");
    if (has_weight) {
      check_weight(*own_weight);
      // A batch that has the step to itself needs no scaling at all.
      const bool is_alone =
          parts_.parallelism->ranks().total == 1 && cursor_.accumulate_grad_batches == 1 && weight.is_known_as(0);
      if (is_alone && !own_weight->on_device().defined() && own_weight->read() > 0) accumulation_.unit = own_weight;
      weight = weight + *own_weight;
      share = backward_weighted(loss.tensor(), *own_weight);
    } else {
      const std::int64_t group_size = accumulation_.size.value_or(cursor_.accumulate_grad_batches);
      share = group_size == 1 ? loss.tensor() : loss.tensor() / group_size;
      backward_share(share, 1);
    }
  }
  if (audit_) audit_->pause();
  return share;
}

// The mean over nothing is NaN, so a loss with the weight 0 is left out. If only the device knows, it is masked there.
at::Tensor Updater::backward_weighted(const at::Tensor& loss, const DeviceScalar& weight) {
  if (weight.is_known_as(0)) {
    // The other ranks' batch norms wait for this one's part of the backward pass.
    if (options_.sync_batchnorm && parts_.group.size() > 1 && loss.requires_grad())
      backward_share(at::where(at::ones_like(loss, at::kBool), 0, loss), 0);
    return {};
  }
  if (!weight.on_device().defined()) {
    backward_share(loss, weight / accumulation_.unit.value_or(1));
    return loss;
  }
  if (!mask_) mask_.emplace(tensors_of(parameters_));
  const at::Tensor is_empty = weight.on_device() == 0;
  const auto masking = mask_->apply(is_empty);
  at::Tensor share = at::where(is_empty, 0, loss);
  backward_share(share, accumulation_.unit ? weight / *accumulation_.unit : weight);
  return share;
}

void Updater::backward_share(const at::Tensor& share, const DeviceScalar& weight) {
  run_backward(share, reducer_->factor_for(weight), {.sync_gradients = !cursor_.accumulating()});
}

void Updater::manual_backward(const at::Tensor& loss, const BackwardOptions& options) {
  const auto not_mixing = parts_.settings.precision.not_mixing();
  if (audit_) audit_->loss_is(loss);
  follow_optimizers();
  run_backward(loss, 1, options);
}

void Updater::run_backward(const at::Tensor& loss, const DeviceScalar& factor, const BackwardOptions& options) {
  require(loss.defined(), "manual_backward: the loss is undefined. Pass a tensor that has a value.");
  require(loss.numel() == 1, "Trainer: the loss has the shape {}, but must be one number. Reduce it, as with mean().",
          loss.sizes());
  require(loss.requires_grad(),
          "Trainer: the loss doesn't depend on any parameter that needs a gradient. Check for detach(), item(), "
          "NoGradGuard and frozen layers, or return {{}} to skip the batch.");
  stray_leaves_.look(loss, cursor_.total_batches, parts_.module(), parameters_);
  const ScopedValue about(user_.event().loss, loss);
  user_.call(site::on_before_backward);
  const DeviceScalar scale = scaler_ ? scaler_->scale() : 1;
  // A manual module may read or clip its gradients at any time, so they are scaled only for the length of the pass.
  const bool rescales = scaler_ && !automatic_;
  if (rescales) multiply_gradients(tensors_of(parameters_), scale);
  const auto pass = [&] {
    const at::Tensor scaled = multiplied(loss, factor * scale);
    const BackwardOnThisThread here;  // A rank has one device, and so nothing to gain from another thread.
    user_.within(site::backward, [&] { parts_.model.backward(scaled, options); });
  };
  reducer_->backward(
      [&] {
        step_.backward(pass);
        separate_gradients(parameters_);
      },
      options.sync_gradients);
  if (rescales) multiply_gradients(tensors_of(parameters_), 1 / scale);
  user_.call(site::on_after_backward);
}

void Updater::gradients_ready(optim::Optimizer& optimizer) {
  if (audit_) audit_->pause();
  reducer_->finish();
  parts_.trainer.untrained.note_gradients();
  const DeviceScalar& weight = accumulation_.weight;
  // Where the host knows of weights that are all 0, there has mostly been no backward pass.
  const bool had_pass =
      weight.on_device().defined() || (options_.sync_batchnorm && accumulation_.losses_have_weights == true);
  const DeviceScalar is_empty = had_pass ? weight.is_zero() : 0;
  const DeviceScalar per_weight =
      weight.is_known_as(0) ? 1 : accumulation_.unit.value_or(1) / (weight + weight.is_zero());
  if (scaler_) {
    // An overflow on any rank has spread to all with the average.
    accumulation_.overflowed =
        scaler_->unscale(parameters_of(optimizer), automatic_ ? per_weight / scaler_->scale() : 1);
  } else if (!per_weight.is_known_as(1)) {
    multiply_gradients(parameters_of(optimizer), per_weight);
  }
  if (options_.skip_nonfinite_steps) {
    if (!scaler_) accumulation_.overflowed = has_nonfinite_gradients(parameters_of(optimizer));
    buffers_.restore_if(accumulation_.overflowed);
    DeviceScalar& count = parts_.trainer.latest.callbacks[skipped_steps_key];
    parts_.trainer.latest.loggers[skipped_steps_key] = count = count + accumulation_.overflowed;
  }
  if (audit_) audit_->gradients_are_ready();
  const ScopedValue about(user_.event().optimizer, &optimizer);
  user_.call(site::on_before_optimizer_step);
  if (automatic_) user_.within(site::gradient_clipping, [&] { parts_.model.configure_gradient_clipping(optimizer); });
  OptimizerAccess::skip_if(optimizer, accumulation_.overflowed + is_empty);
}

DeviceScalars Updater::with_skipped_steps(DeviceScalars row) const {
  if (!options_.skip_nonfinite_steps) return row;
  // A solver has the option by default, and so gets the column only once there is something to count.
  const DeviceScalar& count = parts_.trainer.latest.callbacks[skipped_steps_key];
  if (!parts_.trainer.serves_solver || count.read() > 0) row[skipped_steps_key] = count;
  return row;
}

void Updater::warn_of_skipped_steps() const {
  const bool tells = options_.skip_nonfinite_steps && !parts_.trainer.serves_solver;  // A solver has told at once.
  const double count = tells ? parts_.logs.metric(skipped_steps_key).value_or(0) : 0;
  if (count > 0)
    warn("{} of {} optimizer steps were skipped, because their gradients were not finite.", count, cursor_.global_step);
}

void Updater::stepped() {
  count_step_();
  parts_.settings.precision.weights_changed();
  if (audit_) audit_->weights_have_changed();
}

void Updater::step_schedulers(Interval interval, bool with_metric) {
  if (!automatic_ || !parts_.trainer.steps_schedulers) return;
  const std::int64_t count = interval == Interval::Step ? cursor_.batches : cursor_.epoch + 1;
  for (const Schedule& schedule : optimization_.schedules()) {
    const auto& [optimizer, options, scheduler] = schedule;
    if (options.interval != interval || scheduler->needs_metric() != with_metric) continue;
    if (count % options.frequency != 0) continue;
    if (interval == Interval::Step && accumulation_.overflowed.read() != 0) return;
    if (!with_metric) {
      scheduler->step();
    } else if (parts_.trainer.has_epochs || parts_.logs.is_current(options.monitor)) {
      step_with_metric(schedule);
    }
  }
}

void Updater::step_schedulers_that_monitor(const std::set<std::string>& keys) {
  if (!automatic_ || !parts_.trainer.steps_schedulers) return;
  for (const Schedule& schedule : optimization_.schedules()) {
    if (schedule.scheduler->needs_metric() && keys.contains(schedule.options.monitor)) step_with_metric(schedule);
  }
}

void Updater::step_with_metric(const Schedule& schedule) {
  const auto& [optimizer, options, scheduler] = schedule;
  if (const auto value = monitored_value(parts_.context, "ReduceLROnPlateau", options.monitor, options.strict)) {
    SchedulerAccess::follow(*scheduler, parts_.context.better_direction(options.monitor));
    scheduler->step(value);
  } else if (!std::exchange(warned_of_monitor_, true)) {
    warn("ReduceLROnPlateau: monitor {:?} has no value, and the scheduler waits until it has.", options.monitor);
  }
}

void Updater::warn_of_idle_schedulers(std::optional<std::int64_t> batches) const {
  for (const auto& [optimizer, options, scheduler] : optimization_.schedules()) {
    if (options.interval != Interval::Step || options.frequency <= batches.value_or(options.frequency)) continue;
    const optim::Scheduler& idle = *scheduler;
    warn(
        "{} has the frequency {}, which counts within an epoch, and an epoch has {} batches. So it is never stepped. "
        "Lower the frequency, or step it every few epochs.",
        short_type_name(typeid(idle)), options.frequency, *batches);
  }
}

}  // namespace fulgur::detail
