#include <fulgur/callbacks/spike_detection.h>

#include <cmath>
#include <numeric>

#include <ATen/ATen.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "config/json.h"
#include "core/features.h"
#include "core/monitor.h"
#include "distributed/access.h"
#include "optim/score.h"
#include "state/tree.h"

namespace fulgur {
namespace {

constexpr std::string_view spike_detection = "SpikeDetection";
constexpr std::int64_t batches_between_waits = 50;

using Losses = std::vector<std::optional<double>>;

/// With one wait for the device.
Losses read(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> defined;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) defined.push_back(tensor.reshape({}));
  }
  Losses losses(tensors.size());
  if (defined.empty()) return losses;
  const at::Tensor numbers = at::stack(defined).cpu().to(at::kDouble);
  const auto* next = numbers.data_ptr<double>();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined()) losses[i] = *next++;
  }
  return losses;
}

double mean_of(const std::vector<double>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), 0.0) / static_cast<double>(numbers.size());
}

}  // namespace

SpikeDetection::SpikeDetection(Options options) : options_(std::move(options)) {
  detail::require_at_least(spike_detection, "atol", options_.atol.value_or(0), 0);
  detail::require_at_least(spike_detection, "check_every_n_batches", options_.check_every_n_batches.value_or(1), 1);
  detail::require_at_least(spike_detection, "rtol", options_.rtol.value_or(0), 0);
  detail::require_at_least(spike_detection, "warmup", options_.warmup, 0);
  detail::require_at_least(spike_detection, "window", options_.window, 1);
  detail::local_path(options_.exclude_batches_path, "lists of batches");
}

// The bad batches of the attempts at one run add up.
void SpikeDetection::setup(Context& context, const Event&) {
  if (context.stage() != Stage::Fit || !detail::starts_over(context)) return;
  windows_.clear();
  if (context.ckpt_path().empty()) bad_batches_.clear();
}

void SpikeDetection::on_train_batch_start(Context& context, const Event& event) {
  unchecked_.push_back(
      {event.step.batch_idx, std::vector<at::Tensor>(context.virtual_world_size() / context.world_size())});
}

// Only here is there a loss for each virtual rank, and one of a manual module that returns none.
void SpikeDetection::on_before_backward(Context& context, const Event& event) {
  if (!event.batch || unchecked_.empty()) return;
  std::vector<at::Tensor>& losses = unchecked_.back().losses;
  at::Tensor& loss = losses[context.virtual_rank() % std::ssize(losses)];
  if (!loss.defined()) loss = event.loss.detach();
}

void SpikeDetection::on_train_batch_end(Context& context, const Event& event) {
  if (event.loss.defined() && event.loss.numel() == 1) unchecked_.back().losses.front() = event.loss;
  const bool looking_is_free = context.world_size() == 1 && context.device().is_cpu();
  if (std::ssize(unchecked_) >= options_.check_every_n_batches.value_or(looking_is_free ? 1 : batches_between_waits))
    check(context);
}

void SpikeDetection::on_validation_start(Context& context, const Event&) { check(context); }

void SpikeDetection::on_train_epoch_end(Context& context, const Event&) { check(context); }

void SpikeDetection::on_save_checkpoint(Context& context, const Event& event) {
  if (unchecked_.empty()) return;
  check(context);
  // The state was taken before this check. Callbacks that share a key have seen the same losses.
  for (auto& [key, state] : *(*event.checkpoint)["callbacks"].get_if<State::Dict>()) {
    if (detail::key_text(key).starts_with(state_key())) state = state_dict();
  }
}

void SpikeDetection::on_exception(Context&, const Event&) { unchecked_.clear(); }

void SpikeDetection::check(Context& context) {
  if (unchecked_.empty()) return;
  const std::vector<Unchecked> batches = std::exchange(unchecked_, {});
  std::vector<at::Tensor> own;
  for (const Unchecked& batch : batches) own.insert(own.end(), batch.losses.begin(), batch.losses.end());
  const std::vector<Losses> by_process = detail::from_all(context.group(), "looking for loss spikes", read(own));

  const std::size_t per_process = batches.front().losses.size();
  windows_.resize(context.virtual_world_size());
  for (std::size_t batch = 0; batch < batches.size(); ++batch) {
    const std::int64_t batch_idx = batches[batch].batch_idx;
    for (std::size_t rank = 0; rank < windows_.size(); ++rank) {
      const std::optional<double> loss = by_process[rank / per_process][batch * per_process + rank % per_process];
      if (!loss) continue;
      std::vector<double>& window = windows_[rank];
      if (is_spike(*loss, window, batch_idx)) raise(context, batch_idx, rank, *loss);
      if (std::isfinite(*loss)) window.push_back(*loss);
      if (std::ssize(window) > options_.window) window.erase(window.begin());
    }
  }
}

bool SpikeDetection::is_spike(double loss, const std::vector<double>& earlier, std::int64_t batch_idx) const {
  if (options_.finite_only && !std::isfinite(loss)) return true;
  if (batch_idx < options_.warmup || earlier.empty()) return false;
  if (!detail::is_better(earlier.back(), loss, options_.mode)) return false;
  const double mean = mean_of(earlier);
  const double distance = std::abs(loss - mean);
  return distance >= options_.atol.value_or(0) && distance >= std::abs(options_.rtol.value_or(0) * mean);
}

void SpikeDetection::raise(Context& context, std::int64_t batch_idx, std::size_t rank, double loss) {
  // Either this batch's data is at fault, or the step on the one before.
  if (batch_idx > 0) bad_batches_.push_back(batch_idx - 1);
  bad_batches_.push_back(batch_idx);
  std::filesystem::path path = options_.exclude_batches_path;
  if (path.empty()) path = context.options().default_root_dir;
  if (path.extension() != ".json") path /= "skip_batches.json";
  if (context.is_global_zero() && !is_left_out(detail::Feature::Reports, context.options())) {
    detail::make_folder(std::filesystem::absolute(path).parent_path());
    detail::replace_file(
        path, [&](detail::OutputFile& file) { file.write(detail::to_json(detail::to_value(bad_batches_)) + '\n'); });
  }
  detail::meet(context.group(), "reporting a loss spike");

  const std::string who = windows_.size() > 1 ? detail::text(" on rank {}", rank) : "";
  const std::string usual = windows_[rank].empty() ? "" : detail::text(", after about {:.4g}", mean_of(windows_[rank]));
  throw TrainingSpike(
      detail::text("{}: the loss of batch {} in epoch {} is {:.4g}{}{}. Resume, and lower the learning "
                   "rate with set_lr or skip the batches that {:?} lists.",
                   spike_detection, batch_idx, context.current_epoch(), loss, who, usual, path.string()),
      batch_idx);
}

std::string SpikeDetection::state_key() const {
  return detail::text("{}{{'window': {}}}", spike_detection, options_.window);
}

State SpikeDetection::state_dict() const {
  return State::Dict{{"windows", State::of(windows_)}, {"bad_batches", State::of(bad_batches_)}};
}

void SpikeDetection::load_state_dict(const State& state) {
  windows_ = state.at("windows").as<std::vector<std::vector<double>>>();
  if (bad_batches_.empty()) bad_batches_ = state.at("bad_batches").as<std::vector<std::int64_t>>();
}

}  // namespace fulgur
