#include <fulgur/callbacks/weight_averaging.h>

#include <unordered_map>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "callbacks/batch_norms.h"
#include "distributed/replica.h"
#include "libtorch/tensors.h"
#include "state/tree.h"

namespace fulgur {
namespace {

constexpr std::string_view weight_averaging = "WeightAveraging";

at::Tensor copy_on(at::Device device, const at::Tensor& tensor, at::ScalarType type) {
  return tensor.detach().to(device, type, false, /*copy=*/true);
}

void check_device(const std::string& name) {
  try {
    static_cast<void>(at::Device(name));
  } catch (const c10::Error&) {
    detail::fail(R"({}: device is {:?}. Name one such as "cpu" or "cuda:1", or leave it unset.)", weight_averaging,
                 name);
  }
}

}  // namespace

WeightAveraging::WeightAveraging(Options options) : options_(std::move(options)) {
  const double decay = options_.decay.value_or(0);
  detail::require(decay >= 0 && decay <= 1, "{}: decay is {}. Set it between 0 and 1, such as to 0.999.",
                  weight_averaging, decay);
  detail::require_at_least(weight_averaging, "update_every_n_steps", options_.update_every_n_steps, 0);
  detail::require(options_.update_every_n_steps > 0 || options_.update_starting_at_epoch,
                  "{}: update_every_n_steps is 0, so it would never update. Raise it, or set update_starting_at_epoch.",
                  weight_averaging);
  if (options_.device) check_device(*options_.device);
}

void WeightAveraging::setup(Context& context, const Event&) {
  if (context.stage() != Stage::Fit) return;
  entries_.clear();
  updates_ = 0;
  latest_step_ = context.ckpt_path().empty() ? context.global_step() : 0;
  latest_epoch_ = -1;
  has_ended_ = false;
}

void WeightAveraging::on_fit_start(Context& context, const Event&) {
  if (options_.update_bn) detail::check_can_update_batch_norms(context, weight_averaging);
  // The average may have been restored without the position.
  if (latest_step_ > context.global_step()) latest_epoch_ = -1;
  latest_step_ = std::min(latest_step_, context.global_step());
}

void WeightAveraging::on_train_batch_end(Context& context, const Event&) {
  const std::int64_t every = options_.update_every_n_steps;
  const std::int64_t step = context.global_step() - 1;
  if (step < latest_step_ || step < options_.update_starting_at_step.value_or(0)) return;
  if (every == 0 || step % every != 0) return;
  update(context);
  latest_step_ = context.global_step();
}

void WeightAveraging::on_train_epoch_end(Context& context, const Event&) {
  const std::int64_t epoch = context.current_epoch();
  if (epoch <= latest_epoch_ || epoch < options_.update_starting_at_epoch.value_or(epoch + 1)) return;
  update(context);
  latest_epoch_ = epoch;
}

void WeightAveraging::on_validation_epoch_start(Context& context, const Event&) {
  if (context.stage() != Stage::Fit || entries_.empty()) return;
  put_average_in();
  // Each rank has averaged its own buffers, and a checkpoint would hold those of rank 0.
  detail::NamedTensors buffers = detail::distinct_buffers(context.module());
  for (auto& [name, buffer] : buffers) buffer = buffer.variable_data();
  detail::copy_from_rank_zero(context.group(), buffers);
}

void WeightAveraging::on_validation_epoch_end(Context& context, const Event&) {
  if (context.stage() == Stage::Fit) put_trained_back();
}

// The trained weights stay, on the CPU, since a checkpoint that is saved from now on may be resumed with higher limits.
void WeightAveraging::on_train_end(Context& context, const Event&) {
  if (entries_.empty()) {
    detail::warn("{}: training ended before the first update, so the weights are not averaged.", weight_averaging);
    return;
  }
  put_average_in();
  has_ended_ = true;
  for (Entry& entry : entries_) {
    entry.average = entry.average.cpu();
    entry.trained = entry.trained.cpu();
  }
  if (options_.update_bn) detail::update_batch_norms(context);
}

void WeightAveraging::on_save_checkpoint(Context& context, const Event& event) {
  State& checkpoint = *event.checkpoint;
  const State weights = checkpoint.at("state_dict");
  checkpoint["current_model_state"] = has_ended_ ? replaced(context, weights, &Entry::trained) : weights;
  checkpoint["state_dict"] = has_ended_ ? weights : replaced(context, weights, &Entry::average);
  checkpoint["averaging_state"] = State::Dict{{"n_averaged", at::scalar_tensor(updates_, at::kLong)}};
}

void WeightAveraging::on_load_checkpoint(Context& context, const Event& event) {
  State& checkpoint = *event.checkpoint;
  entries_.clear();
  updates_ = 0;
  if (context.stage() != Stage::Fit) return;
  if (!checkpoint.find("current_model_state") || !checkpoint.find("averaging_state")) {
    detail::warn("{}: the checkpoint has no average, so a new one starts from here.", weight_averaging);
    return;
  }
  updates_ = checkpoint.at("averaging_state").at("n_averaged").as<std::int64_t>();
  const State average = std::exchange(checkpoint["state_dict"], checkpoint.at("current_model_state"));
  checkpoint.erase("current_model_state");
  if (updates_ == 0) return;
  // The keys are checked with the trained weights. Without one of them, that weight's average starts from it.
  fulgur::load_state_dict(context.module(), checkpoint.at("state_dict"), {.strict = false});
  fulgur::load_state_dict(context.module(), average, {.strict = false});
  start_average(context);
  set_averages(average);  // The way through the module may have rounded them.
}

void WeightAveraging::on_exception(Context&, const Event&) {
  if (!has_ended_) put_trained_back();
}

void WeightAveraging::start_average(Context& context) {
  const auto add = [&](const detail::NamedTensors& tensors, bool are_buffers) {
    for (const auto& [name, tensor] : tensors) {
      // A counter has no meaningful average, and that of a mask with infinities would be NaN.
      const bool is_averaged = (tensor.is_floating_point() || tensor.is_complex()) && tensor.layout() == at::kStrided &&
                               (!are_buffers || (options_.use_buffers && tensor.isfinite().all().item<bool>()));
      // In 16 bits, a thousandth of a small difference would be rounded away.
      const at::ScalarType type = is_averaged ? at::toOpMathType(tensor.scalar_type()) : tensor.scalar_type();
      const at::Device device = options_.device ? at::Device(*options_.device) : tensor.device();
      entries_.push_back({name, tensor, copy_on(device, tensor, type), {}, are_buffers, is_averaged});
    }
  };
  add(detail::distinct_parameters(context.module()), false);
  add(detail::distinct_buffers(context.module()), true);
}

void WeightAveraging::set_averages(const State& averages) {
  std::unordered_map<std::string, const State*> by_name;
  for (const auto& [key, average] : averages.entries()) by_name[detail::key_text(key)] = &average;
  for (const Entry& entry : entries_) {
    if (const State* saved = by_name[entry.name]) entry.average.copy_(saved->as<at::Tensor>());
  }
}

void WeightAveraging::update(Context& context) {
  if (updates_++ == 0) return start_average(context);
  const at::NoGradGuard no_grad;
  const double share = options_.decay ? 1 - *options_.decay : 1 / static_cast<double>(updates_);
  std::vector<at::Tensor> averages;
  std::vector<at::Tensor> latest;
  for (const Entry& entry : entries_) {
    if (!entry.is_averaged) {
      entry.average.copy_(entry.tensor);
    } else if (entry.average.device() == entry.tensor.device() && entry.average.dtype() == entry.tensor.dtype()) {
      averages.push_back(entry.average);
      latest.push_back(entry.tensor);
    } else {
      entry.average.lerp_(entry.tensor.to(entry.average.options()), share);
    }
  }
  if (!averages.empty()) at::_foreach_lerp_(averages, latest, share);
}

// Neither of these two counts as a write, which would keep the ranks from getting their own buffers back.
void WeightAveraging::put_average_in() {
  const at::NoGradGuard no_grad;
  for (Entry& entry : entries_) {
    entry.trained = copy_on(entry.average.device(), entry.tensor, entry.tensor.scalar_type());
    entry.tensor.variable_data().copy_(entry.average);
  }
}

void WeightAveraging::put_trained_back() {
  const at::NoGradGuard no_grad;
  for (Entry& entry : entries_) {
    if (entry.trained.defined()) entry.tensor.variable_data().copy_(std::exchange(entry.trained, {}));
  }
}

State WeightAveraging::replaced(Context& context, State weights, at::Tensor Entry::* with) const {
  std::unordered_map<const void*, at::Tensor> by_tensor;
  for (const Entry& entry : entries_) by_tensor[detail::identity_of(entry.tensor)] = entry.*with;
  // A tied tensor has several names.
  std::unordered_map<std::string, at::Tensor> by_name;
  for (const auto& tensors : {context.module().named_parameters(), context.module().named_buffers()}) {
    for (const auto& tensor : tensors) by_name[tensor.key()] = by_tensor[detail::identity_of(*tensor)];
  }
  for (auto& [key, value] : *weights.get_if<State::Dict>()) {
    if (const at::Tensor& other = by_name[detail::key_text(key)]; other.defined()) value = other;
  }
  return weights;
}

// The keys are those of Lightning's two classes.
std::string WeightAveraging::state_key() const { return options_.decay ? "EMAWeightAveraging" : "WeightAveraging"; }

State WeightAveraging::state_dict() const {
  // At the end, a checkpoint's weights are the module's, which rounding, update_bn or other callbacks may have changed.
  State::Dict exact;
  for (const Entry& entry : entries_) {
    if (has_ended_ && entry.tensor.layout() == at::kStrided &&
        !entry.average.equal(entry.tensor.to(entry.average.options())))
      exact.emplace_back(entry.name, entry.average);
  }
  return State::Dict{
      {"latest_update_step", latest_step_}, {"latest_update_epoch", latest_epoch_}, {"exact_average", exact}};
}

void WeightAveraging::load_state_dict(const State& state) {
  latest_step_ = state.at("latest_update_step").as<std::int64_t>();
  const State* exact = state.find("exact_average");
  if (!exact) return;  // It is Lightning's.
  latest_epoch_ = state.at("latest_update_epoch").as<std::int64_t>();
  set_averages(*exact);
}

}  // namespace fulgur
