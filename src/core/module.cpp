#include <unordered_set>

#include <fulgur/core/callback.h>
#include <fulgur/core/data_module.h>
#include <fulgur/core/module_base.h>
#include <fulgur/optim/clip.h>

#include "base/location.h"
#include "base/messages.h"
#include "capture/replayer.h"
#include "core/access.h"
#include "device/precision.h"
#include "libtorch/tensors.h"
#include "models/access.h"
#include "optim/gradients.h"

namespace fulgur {

Context& detail::Participant::context() const {
  require(in_run(),
          "context(): there is no run. Use it in hooks and steps that a Trainer calls, not in a constructor.");
  return *context_.pointer;
}

void detail::Participant::depends_on(std::string role, const std::filesystem::path& path) {
  if (!path.empty()) dependencies_.push_back({std::move(role), path});
}

void detail::Participant::depends_on(std::string role, const LoadedModel& model) {
  dependencies_.push_back({std::move(role), model.path(), LoadedModelAccess::structure(model)});
}

void detail::Participant::depends_on_setting(std::string role, std::string value) {
  dependencies_.push_back({.role = std::move(role), .path = {}, .setting = std::move(value)});
}

at::Tensor keep_precision(at::Tensor buffer) {
  detail::keep_wide(buffer);
  return buffer;
}

Loss::Loss(at::Tensor tensor, at::Tensor weight) : tensor_(std::move(tensor)), weight_tensor_(std::move(weight)) {
  detail::require(weight_tensor_.defined() && weight_tensor_.numel() == 1 && !weight_tensor_.is_complex(),
                  "Loss: the weight must be one real number. Reduce it, as with sum().");
}

std::optional<double> Loss::weight() const {
  return weight_tensor_.defined() ? weight_tensor_.item<double>() : weight_;
}

std::string Callback::state_key() const { return detail::short_type_name(typeid(*this)); }

std::filesystem::path CheckpointKeeper::Files::folder_in(const std::filesystem::path& log_dir) const {
  return dirpath.empty() ? detail::normalized(log_dir / "checkpoints") : dirpath;
}

ToggledOptimizer::ToggledOptimizer(const Optimization& optimization, const optim::Optimizer& active) {
  std::unordered_set<const void*> own;
  for (const at::Tensor& param : detail::parameters_of(active)) own.insert(detail::identity_of(param));
  for (const auto& optimizer : optimization.optimizers()) {
    for (const at::Tensor& param : detail::parameters_of(*optimizer)) {
      if (param.requires_grad() && !own.contains(detail::identity_of(param)))
        frozen_.push_back(param.set_requires_grad(false));
    }
  }
}

ToggledOptimizer::~ToggledOptimizer() {
  for (const at::Tensor& param : frozen_) param.set_requires_grad(true);
}

Optimization ModuleBase::configure_optimizers() {
  detail::fail(
      "Trainer: fit needs an optimizer. Override configure_optimizers() in the module, and return one such as "
      "fulgur::optim::AdamW(parameters()).");
}

void ModuleBase::backward(const at::Tensor& loss, const BackwardOptions& options) {
  const bool is_plain = !options.create_graph && !options.retain_graph.value_or(false);
  if (is_plain && detail::Replayer::backward_from(loss)) return;
  loss.backward({}, options.retain_graph, options.create_graph);
}

void ModuleBase::configure_gradient_clipping(optim::Optimizer& optimizer) {
  const TrainerOptions& options = context().options();
  const double limit = options.gradient_clip_val.value_or(0);
  if (limit == 0) return;
  if (options.gradient_clip_algorithm == ClipAlgorithm::Norm) {
    optim::clip_grad_norm(optimizer, limit);
  } else {
    optim::clip_grad_value(optimizer, limit);
  }
}

void ModuleBase::log(std::string_view name, const LogValue& value, const LogOptions& options) {
  if (in_run()) context().log(name, value, options);
}

void ModuleBase::log_dict(const LogValues& values, const LogOptions& options) {
  if (in_run()) context().log_dict(values, options);
}

void ModuleBase::set_output(std::string_view name, const at::Tensor& value) {
  detail::require(value.defined(), "set_output: the tensor for {:?} is undefined. Pass one that has a value.", name);
  if (in_run()) context().set_output(name, value);
}

void ModuleBase::manual_backward(const at::Tensor& loss, const BackwardOptions& options) {
  detail::require(!automatic_optimization(),
                  "manual_backward: the Trainer calls backward itself. Return the loss from training_step, or override "
                  "automatic_optimization() to return false.");
  detail::require(context().stage() == Stage::Fit && manual_backward_.pointer != nullptr,
                  "manual_backward: there is no training. Call it during fit.");
  manual_backward_.pointer->manual_backward(loss, options);
}

ToggledOptimizer ModuleBase::toggle_optimizer(const optim::Optimizer& optimizer) {
  return {context().optimization(), optimizer};
}

void detail::fail_for_missing_step(Stage stage) {
  switch (stage) {
    case Stage::Fit:
      fail("Trainer: the module has no training_step. Override it, and return the loss.");
    case Stage::Validate:
      fail(
          "Trainer: there is validation data, but the module has no validation_step. Override it, or leave the data "
          "out, or set limit_val_batches to 0.");
    case Stage::Test:
      fail("Trainer: the module has no test_step. Override it, or call validate instead of test.");
    case Stage::Predict:
      break;
  }
  fail("Trainer: the module has no predict_step. Override it, and return the prediction for a batch.");
}

void detail::fail_for_missing_loader(std::string_view method) {
  fail("Trainer: the data module's {}() gave no loader. Override it, and return one.", method);
}

}  // namespace fulgur
