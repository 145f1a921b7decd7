#include "c/hosted_module.h"

#include "base/messages.h"

namespace fulgur::detail {

HostedModule::HostedModule(const Options& options, Optimize optimize)
    : SupervisedModule(options),
      loss_(options.loss == "model" ? nullptr : &find_loss(options.loss)),
      class_dim_(options.class_dim),
      ignore_index_(options.ignore_index),
      optimize_(std::move(optimize)) {}

SupervisedBatch HostedModule::batch_of(std::vector<at::Tensor> inputs, std::vector<at::Tensor> targets) const {
  if (loss_ != nullptr) {
    const std::vector<std::string>& names = model().input_names();
    require(!targets.empty(), "there is no target, and the config's loss needs one. Pass it after the inputs.");
    // An optional input may be left out, unless a target would take its place.
    if (inputs.size() > names.size() || (inputs.size() < names.size() && targets.size() > 1))
      fail("there are {} inputs, and the model takes {}: {}. Pass just these.", inputs.size(), names.size(),
           join(names));
  }
  if (targets.size() == 1) return {.inputs = std::move(inputs), .target = std::move(targets.front())};
  inputs.insert(inputs.end(), targets.begin(), targets.end());
  return {.inputs = std::move(inputs)};
}

Loss HostedModule::training_step(const SupervisedBatch& batch, const Step& step) {
  if (loss_ == nullptr || batch.target.defined()) return SupervisedModule::training_step(batch, step);

  const auto first_target = batch.inputs.begin() + std::ssize(model().input_names());
  const std::span targets(first_target, batch.inputs.end());
  const std::vector<at::Tensor> outputs = predict_step({.inputs = {batch.inputs.begin(), first_target}}, step).outputs;
  require(targets.size() <= outputs.size(), "there are {} targets, and the model has {} outputs. Pass no more.",
          targets.size(), outputs.size());
  at::Tensor sum;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const at::Tensor loss = loss_->compute(line_up(loss_->kind, outputs[i], targets[i], class_dim_), ignore_index_);
    sum = sum.defined() ? sum + loss : loss;
  }
  const at::Tensor samples =
      at::full({}, targets.front().dim() > 0 ? targets.front().size(0) : 1, sum.options().dtype(at::kLong));
  log("train_loss", {sum, samples}, {.prog_bar = true, .sync_dist = true});
  return {sum, samples};
}

Optimization HostedModule::configure_optimizers() {
  return optimize_ ? optimize_(parameters()) : SupervisedModule::configure_optimizers();
}

}  // namespace fulgur::detail
