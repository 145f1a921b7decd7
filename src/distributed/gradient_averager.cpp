#include "distributed/gradient_averager.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/kinds.h"
#include "distributed/access.h"
#include "libtorch/autograd.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

/// The first bucket is small, so that sending starts early.
constexpr std::size_t first_bucket_bytes = 1U << 20U;
constexpr std::size_t bucket_bytes = 25U << 20U;
constexpr std::size_t plans_kept = 4;

/// Whether the memory of `gradient` is the floats of `view`, in their order.
bool is_plain_float_like(const at::Tensor& gradient, const at::Tensor& view) {
  return gradient.defined() && gradient.layout() == at::kStrided && gradient.is_cpu() &&
         gradient.scalar_type() == at::kFloat && are_of_one_kind(gradient, view) &&
         gradient.strides() == view.strides() && !gradient.is_neg();
}

}  // namespace

GradientAverager::GradientAverager(Group group, NamedTensors parameters)
    : group_(std::move(group)), parameters_(std::move(parameters)), unhook_(parameters_.size()) {
  choose_plan();
}

GradientAverager::~GradientAverager() {
  for (const auto& unhook : unhook_) {
    if (unhook) unhook();
  }
}

void GradientAverager::add(const NamedTensors& parameters) {
  parameters_.insert(parameters_.end(), parameters.begin(), parameters.end());
  unhook_.resize(parameters_.size());
  plans_.clear();
  choose_plan();
}

void GradientAverager::choose_plan() {
  std::vector<bool> included(parameters_.size());
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    included[i] = parameters_[i].second.requires_grad();
    if (included[i] && !unhook_[i])
      unhook_[i] = after_accumulation(parameters_[i].second, [this, i] { gradient_is_ready(i); });
  }
  if (const auto known = std::ranges::find(plans_, included, &Plan::included); known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
    return;
  }
  check_alike(group_, parameters_);
  if (plans_.size() == plans_kept) plans_.pop_back();
  plans_.push_front(make_plan(std::move(included)));
}

// Gradients tend to come in the reverse order of registration.
GradientAverager::Plan GradientAverager::make_plan(std::vector<bool> included) const {
  Plan plan{.included = std::move(included), .bucket_of = std::vector<std::size_t>(parameters_.size())};
  std::vector<std::int64_t> lengths;
  for (std::size_t i = parameters_.size(); i-- > 0;) {
    if (!plan.included[i]) continue;
    const at::Tensor& parameter = parameters_[i].second;
    const auto fits = [&](std::size_t bucket) {
      const at::Tensor& other = parameters_[plan.buckets[bucket].members[0]].second;
      const auto bytes = static_cast<std::size_t>(lengths[bucket] * parameter.element_size());
      return are_of_one_kind(other, parameter) && bytes < (bucket == 0 ? first_bucket_bytes : bucket_bytes);
    };
    std::size_t& bucket = plan.bucket_of[i];
    while (bucket < plan.buckets.size() && !fits(bucket)) ++bucket;
    plan.buckets.resize(std::max(plan.buckets.size(), bucket + 1));
    lengths.resize(plan.buckets.size());
    plan.buckets[bucket].members.push_back(i);
    lengths[bucket] += parameter.numel();
  }

  const auto tail_length = static_cast<std::int64_t>(extra_count + parameters_.size());
  plan.tail = at::zeros({tail_length}, at::kFloat);
  for (std::size_t index = 0; index < plan.buckets.size(); ++index) {
    Bucket& bucket = plan.buckets[index];
    const at::Tensor& first = parameters_[bucket.members[0]].second;
    const bool has_tail = index + 1 == plan.buckets.size() && first.is_cpu() && first.scalar_type() == at::kFloat;
    bucket.flat = at::zeros({lengths[index] + (has_tail ? tail_length : 0)}, first.options());
    std::int64_t offset = 0;
    for (const std::size_t member : bucket.members) {
      const at::Tensor& parameter = parameters_[member].second;
      const at::Tensor part =
          bucket.flat.narrow(0, std::exchange(offset, offset + parameter.numel()), parameter.numel());
      const bool keeps_layout = parameter.is_non_overlapping_and_dense();
      bucket.views.push_back(
          (keeps_layout ? part.as_strided(parameter.sizes(), parameter.strides()) : part.view(parameter.sizes()))
              .variable_data());
    }
    if (has_tail) plan.tail = bucket.flat.narrow(0, offset, tail_length);
    plan.tail_is_separate = !has_tail;
  }
  return plan;
}

void GradientAverager::begin() {
  choose_plan();
  sending_ = true;
  ready_.assign(parameters_.size(), false);
  awaited_.clear();
  for (const Bucket& bucket : plans_.front().buckets) awaited_.push_back(bucket.members.size());
}

void GradientAverager::gradient_is_ready(std::size_t parameter) {
  const std::scoped_lock lock(mutex_);
  has_local_gradients_ = true;
  const Plan& plan = plans_.front();
  if (!sending_ || !plan.included[parameter]) return;
  const std::size_t bucket = plan.bucket_of[parameter];
  require(bucket >= sent_.size(),
          "Trainer: {:?} got another gradient after its first had gone to the other ranks. Add the losses up and call "
          "backward once, or optimize manually.",
          parameters_[parameter].first);
  if (!ready_[parameter]) --awaited_[bucket];
  ready_[parameter] = true;
  // All ranks send in the same order, whatever the order of their gradients. The last waits for the extras.
  while (sent_.size() + 1 < plan.buckets.size() && awaited_[sent_.size()] == 0) send(plan.buckets[sent_.size()]);
}

// Scaling the gradients on their way into shared memory saves a pass over them, and an op for each.
bool GradientAverager::send_directly(const Bucket& bucket) {
  Channel& channel = GroupAccess::channel(group_);
  if (!channel.shares_memory()) return false;
  std::vector<Addend> parts;
  std::int64_t length = 0;
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    const at::Tensor& gradient = parameters_[bucket.members[i]].second.grad();
    if (!is_plain_float_like(gradient, bucket.views[i])) return false;
    parts.push_back({gradient, static_cast<float>(1.0 / static_cast<double>(group_.size()))});
    length += gradient.numel();
  }
  if (length < bucket.flat.numel()) parts.push_back({plans_.front().tail, 1});
  sent_.push_back(channel.start_sum(std::move(parts), bucket.flat));
  return true;
}

void GradientAverager::send(const Bucket& bucket) {
  if (send_directly(bucket)) return;
  const at::NoGradGuard no_grad;
  const double share = 1.0 / static_cast<double>(group_.size());
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    const at::Tensor& gradient = parameters_[bucket.members[i]].second.grad();
    at::Tensor view = bucket.views[i];
    if (!gradient.defined()) {
      view.zero_();
    } else {
      at::mul_out(view, gradient.to_dense(), number_tensor(share));
    }
  }
  sent_.push_back(GroupAccess::channel(group_).start_reduce(bucket.flat, Reduce::Sum));
}

void GradientAverager::finish(std::span<float, extra_count> extras) {
  if (!std::exchange(sending_, false)) choose_plan();
  const Plan& plan = plans_.front();
  const std::span tail(plan.tail.mutable_data_ptr<float>(), plan.tail.numel());
  const std::span has_gradient = tail.subspan(extra_count);
  std::ranges::copy(extras, tail.begin());
  for (std::size_t i = 0; i < parameters_.size(); ++i) has_gradient[i] = parameters_[i].second.grad().defined() ? 1 : 0;

  while (sent_.size() < plan.buckets.size()) send(plan.buckets[sent_.size()]);
  if (plan.tail_is_separate) sent_.push_back(GroupAccess::channel(group_).start_reduce(plan.tail, Reduce::Sum));
  for (const Pending& pending : std::exchange(sent_, {})) pending.wait();

  std::ranges::copy(tail.first(extra_count), extras.begin());
  for (const Bucket& bucket : plan.buckets) {
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      if (has_gradient[bucket.members[i]] > 0) parameters_[bucket.members[i]].second.mutable_grad() = bucket.views[i];
    }
  }
  has_local_gradients_ = false;
}

std::vector<std::string> GradientAverager::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.requires_grad() && !parameter.grad().defined()) names.push_back(name);
  }
  return names;
}

}  // namespace fulgur::detail
