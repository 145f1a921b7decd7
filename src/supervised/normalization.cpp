#include "supervised/normalization.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "device/precision.h"
#include "libtorch/models/layers.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constexpr std::string_view module_name = "normalization";
constexpr std::string_view input_role = "input";
constexpr std::string_view target_role = "target";
constexpr const char* encoder_name = "encoder";

std::string name_of(std::string_view role, std::int64_t place) { return text("{}_{}", role, place); }

}  // namespace

Scaler::Scaler(std::int64_t channels, at::Device device, bool is_for_target) : is_for_target_(is_for_target) {
  const c10::InferenceMode ordinary_tensors(false);
  const at::TensorOptions options = at::dtype(widest_type(device)).device(device);
  mean = register_buffer("mean", at::zeros({channels}, options));
  scale = register_buffer("scale", at::ones({channels}, options));
  moments_ = register_buffer("moments", at::zeros({channels, 3}, options));
  std::ranges::for_each(buffers(), keep_wide);
}

at::Tensor Scaler::beside(const at::Tensor& values, const at::Tensor& numbers) {
  at::Tensor alike = numbers.to(values.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  const std::int64_t channels = numbers.size(0);
  if (channels == 1) return alike;
  std::int64_t dim = 1;
  while (dim < values.dim() && values.size(dim) == 1) ++dim;
  require(dim < values.dim() && values.size(dim) == channels,
          "SupervisedModule: an array has the shape {}, and in training had {} features or channels in its second "
          "dimension. Give it as many, with the samples in the first.",
          values.sizes(), channels);
  if (dim == values.dim() - 1) return alike;
  at::DimVector shape(values.dim() - dim, 1);
  shape.front() = channels;
  return alike.view(shape);
}

at::Tensor Scaler::apply(const at::Tensor& values) const {
  return (values - beside(values, mean)) / beside(values, scale);
}

at::Tensor Scaler::undo(const at::Tensor& values) const {
  return at::addcmul(beside(values, mean), values, beside(values, scale));
}

void Scaler::to(at::Device device, bool non_blocking) { Module::to(device, widest_type(device), non_blocking); }

std::vector<Moments> Scaler::moments() const {
  std::vector<Moments> all(mean.size(0));
  at::from_blob(all.data(), moments_.sizes(), at::kDouble).copy_(moments_.to(at::kCPU));
  return all;
}

// A constant input gets a scale with which another value does no harm. A constant target gets one so small that the
// constant is what the model predicts, whatever its units are.
double Scaler::scale_for(const Moments& moments) const {
  if (moments.varies()) return moments.deviation();
  if (is_for_target_ && moments.count > 0) return std::max(1e-12 * std::abs(moments.mean), 1e-30);
  return moments.mean == 0 ? 1 : std::abs(moments.mean);
}

void Scaler::learn(const std::vector<Moments>& more) {
  const auto write = [](const at::Tensor& buffer, auto& numbers) {
    buffer.copy_(at::from_blob(numbers.data(), buffer.sizes(), at::kDouble).to(buffer.scalar_type()));
  };
  std::vector<Moments> all = moments();
  // What a field held before it came to life, such as zeros in place of a pressure, says nothing of its range.
  for (std::size_t channel = 0; channel < std::min(all.size(), more.size()); ++channel) {
    if (!all[channel].varies() && more[channel].varies()) all[channel] = {};
  }
  add_moments(all, more);
  write(moments_, all);
  std::vector<double> numbers(all.size());
  std::ranges::transform(all, numbers.begin(), &Moments::mean);
  write(mean, numbers);
  std::ranges::transform(all, numbers.begin(), [this](const Moments& own) { return scale_for(own); });
  write(scale, numbers);
}

void Normalization::Statistics::add(const Statistics& other) {
  for (const auto& [place, moments] : other.inputs) add_moments(inputs[place], moments);
  for (const auto& [place, moments] : other.targets) add_moments(targets[place], moments);
  if (categories.empty()) categories = other.categories;
}

void Normalization::apply(std::vector<at::Tensor>& inputs) const {
  for (const auto& [place, scaler] : inputs_) {
    if (place >= std::ssize(inputs) || !inputs[place].defined()) continue;
    inputs[place] = scaler->apply(inputs[place]);
    if (encoder_ && place == inputs_.begin()->first) inputs[place] = encoder_->apply(inputs[place]);
  }
}

double Normalization::widening_by(const Statistics& more) const {
  double most = 1;
  for (const auto& [scalers, of_role] : {std::pair(&inputs_, &more.inputs), {&targets_, &more.targets}}) {
    for (const auto& [place, moments] : *of_role) {
      if (!scalers->contains(place)) continue;
      const std::vector<Moments> before = scalers->at(place)->moments();
      std::vector<Moments> after = before;
      add_moments(after, moments);
      for (std::size_t channel = 0; channel < before.size(); ++channel) {
        if (before[channel].count >= 100 && before[channel].varies())
          most = std::max(most, after[channel].deviation() / before[channel].deviation());
      }
    }
  }
  return most;
}

torch::nn::Module& Normalization::all() {
  if (!all_) {
    require(!owner_.named_children().contains(std::string(module_name)),
            "SupervisedModule: the model has a layer named {:?} itself. Rename it, or turn model.normalize off.",
            module_name);
    all_ = owner_.register_module(std::string(module_name), std::make_shared<LoadedLayer>("Normalization"));
  }
  return *all_;
}

Scaler& Normalization::scaler(std::string_view role, std::int64_t place, std::int64_t channels, at::Device device) {
  std::shared_ptr<Scaler>& found = (role == input_role ? inputs_ : targets_)[place];
  if (!found)
    found =
        all().register_module(name_of(role, place), std::make_shared<Scaler>(channels, device, role == target_role));
  return *found;
}

void Normalization::learn(const Statistics& more, at::Device device) {
  for (const auto& [role, of_role] : {std::pair(input_role, &more.inputs), {target_role, &more.targets}}) {
    for (const auto& [place, moments] : *of_role) {
      if (!moments.empty()) scaler(role, place, std::ssize(moments), device).learn(moments);
    }
  }
  if (!encoder_ && !more.categories.empty())
    encoder_ = all().register_module(encoder_name, std::make_shared<ColumnEncoder>(more.categories, device));
}

void Normalization::take_shapes(const State& weights, at::Device device) {
  for (const auto& [key, value] : weights.entries()) {
    const std::string name = key_text(key);
    const auto* mean = value.get_if<at::Tensor>();
    for (const std::string_view role : {input_role, target_role}) {
      const std::string prefix = text("{}.{}_", module_name, role);
      if (mean == nullptr || !name.starts_with(prefix) || !name.ends_with(".mean")) continue;
      if (const auto place = parse_number<std::int64_t>(split_last(name).first.substr(prefix.size())))
        scaler(role, *place, mean->numel(), device);
    }
  }
  if (const State* columns = weights.find(text("{}.{}.columns", module_name, encoder_name)); columns && !encoder_) {
    encoder_ =
        all().register_module(encoder_name, std::make_shared<ColumnEncoder>(columns->as<at::Tensor>().numel(), device));
  }
}

void Normalization::forget_targets() {
  for (const auto& [place, gone] : std::exchange(targets_, {})) all_->unregister_module(name_of(target_role, place));
}

}  // namespace fulgur::detail
