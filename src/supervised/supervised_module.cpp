#include <fulgur/supervised/supervised_module.h>

#include <algorithm>
#include <map>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "models/access.h"
#include "supervised/named_metrics.h"

namespace fulgur {
namespace {

using detail::ModelOutputs;

/// The one of `names` that is `name`, or else the only one that ends with it. An export writes names in lower case, and
/// calls the item "ids" of a dict "batch_ids".
std::optional<std::size_t> place_of(const std::string& name, const std::vector<std::string>& names) {
  if (const auto same = std::ranges::find(names, name); same != names.end()) return same - names.begin();
  const std::string lower = detail::lowercase(name);
  std::vector<std::size_t> endings;
  for (std::size_t place = 0; place < names.size(); ++place) {
    const std::string own = detail::lowercase(names[place]);
    if (own == lower) return place;
    if (own.ends_with("_" + lower)) endings.push_back(place);
  }
  return endings.size() == 1 ? std::optional(endings.front()) : std::nullopt;
}

/// The batch's inputs in the model's order: by name where that tells, and the others in the places that are left.
std::vector<at::Tensor> arranged(const SupervisedBatch& batch, const std::vector<std::string>& names) {
  std::vector<at::Tensor> inputs(std::max(names.size(), batch.inputs.size()));
  std::vector<at::Tensor> others;
  for (std::size_t i = 0; i < batch.inputs.size(); ++i) {
    const auto place = i < batch.input_names.size() ? place_of(batch.input_names[i], names) : std::nullopt;
    if (place && !inputs[*place].defined()) {
      inputs[*place] = batch.inputs[i];
    } else {
      others.push_back(batch.inputs[i]);
    }
  }
  auto next = others.begin();
  for (at::Tensor& input : inputs) {
    if (!input.defined() && next != others.end()) input = *next++;
  }
  return inputs;
}

/// The name of the output that is the model's own loss.
std::string own_loss_in(const ModelOutputs& outputs) {
  if (outputs.contains("loss")) return "loss";
  std::vector<std::string> numbers;
  for (const auto& output : outputs) {
    if (output.value().dim() == 0 && output.value().is_floating_point()) numbers.push_back(output.key());
  }
  detail::require(!numbers.empty(),
                  "SupervisedModule: the model returns no loss of its own, since none of its outputs is a single "
                  "number. Choose one in model.loss, such as cross_entropy or mse_loss.");
  detail::require(
      numbers.size() == 1,
      R"(SupervisedModule: each of the model's outputs {} is a single number, and could be its loss. Let it )"
      R"(return a dict that has the loss under "loss".)",
      detail::join(numbers));
  return numbers.front();
}

}  // namespace

struct SupervisedModule::Parts {
  explicit Parts(Options given) : options(std::move(given)) {
    detail::require(!options.path.empty(), "SupervisedModule: path is empty. Name the model's file in model.path.");
    detail::require(std::abs(options.class_dim.value_or(1)) == 1,
                    "SupervisedModule: class_dim is {}. Set it to 1, or to -1 for the last dimension.",
                    options.class_dim.value_or(1));
    if (options.loss != "model") loss = &detail::find_loss(options.loss);
    for (const std::string& name : options.metrics)
      metric_kinds[name] = detail::kind_for_metric(name, loss ? std::optional(loss->kind) : std::nullopt);
    model = load_model(options.path, {.eval_path = options.eval_path});
    for (const at::Tensor& parameter : model->parameters()) {
      if (!weight.defined() && parameter.is_floating_point()) weight = parameter;
    }
  }

  at::ScalarType floating() const { return weight.defined() ? weight.scalar_type() : at::kFloat; }

  ModelOutputs run(const SupervisedBatch& batch) const {
    std::vector<at::Tensor> inputs = arranged(batch, model->input_names());
    const auto free = std::ranges::find(inputs, false, &at::Tensor::defined);
    if (loss == nullptr && free != inputs.end()) *free = batch.target;
    if (!detail::LoadedModelAccess::graph(*model).converts_inputs) {
      // NumPy's floats are doubles, and tokens are often stored in a type that no op takes.
      for (at::Tensor& input : inputs) {
        if (!input.defined()) continue;
        const at::ScalarType type = input.scalar_type();
        if (input.is_floating_point()) input = input.to(floating());
        if (type == at::kShort || c10::isBarebonesUnsignedType(type)) input = input.to(at::kLong);
      }
    }
    return model->outputs(inputs);
  }

  at::Tensor loss_of(const ModelOutputs& outputs, const SupervisedBatch& batch) {
    if (loss != nullptr) return loss->compute(compared(loss->kind, outputs, batch), options.ignore_index);
    // It is chosen once, since `squeeze()` makes a single number of the scores too in a batch of one.
    if (own_loss.empty()) own_loss = own_loss_in(outputs);
    return outputs[own_loss];
  }

  detail::Compared compared(detail::OutputKind kind, const ModelOutputs& outputs, const SupervisedBatch& batch) const {
    detail::require(kind != detail::OutputKind::Values || !batch.target_is_class,
                    "SupervisedModule: the target holds the names of classes, and a loss or metric for values would "
                    "take their numbers for amounts. Use cross_entropy, or give a target of numbers.");
    const auto is_other = [&](const auto& output) { return output.key() != "loss" && output.key() != own_loss; };
    const auto first = std::ranges::find_if(outputs, is_other);
    detail::require(first != outputs.end(),
                    "SupervisedModule: the model returns only its loss, so there is nothing to compare with the "
                    "target. Let it return its scores too.");
    return line_up(kind, outputs.contains("logits") ? outputs["logits"] : first->value(), batch.target,
                   options.class_dim);
  }

  Options options;
  /// Null for the model's own.
  const detail::NamedLoss* loss = nullptr;
  /// The output that is the model's own loss, once a batch has shown it.
  std::string own_loss;
  std::map<std::string, detail::OutputKind> metric_kinds;
  /// By the keys that they are logged under. Each is made at its first batch, whose shape tells the task.
  std::map<std::string, detail::NamedMetric> metrics;
  std::shared_ptr<LoadedModel> model;
  /// It has the type that the model computes in.
  at::Tensor weight;
};

SupervisedModule::SupervisedModule(const Options& options) : parts_(std::make_unique<Parts>(options)) {
  save_hyperparameters(options);
  for (const auto& own : model().named_parameters(/*recurse=*/false))
    register_parameter(own.key(), *own, own->requires_grad());
  for (const auto& own : model().named_buffers(/*recurse=*/false)) register_buffer(own.key(), *own);
  for (const auto& child : model().named_children()) register_module(child.key(), *child);
}

SupervisedModule::~SupervisedModule() = default;

LoadedModel& SupervisedModule::model() const { return *parts_->model; }

void SupervisedModule::train(bool on) {
  model().train(on);
  Module::train(on);
}

void SupervisedModule::on_before_batch_transfer(SupervisedBatch& batch, const Step& /*step*/) {
  if (parts_->loss != nullptr && batch.target.defined() && batch.target.is_cpu())
    detail::check_target_values(parts_->loss->kind, batch.target);
}

Loss SupervisedModule::training_step(const SupervisedBatch& batch, const Step& /*step*/) {
  at::Tensor loss = parts_->loss_of(parts_->run(batch), batch);
  log("train_loss", loss, {.prog_bar = true, .sync_dist = true});
  return loss;
}

void SupervisedModule::evaluate(const SupervisedBatch& batch, const Step& /*step*/, const std::string& prefix) {
  const ModelOutputs outputs = parts_->run(batch);
  log(prefix + "loss", parts_->loss_of(outputs, batch), {.prog_bar = true, .sync_dist = true});
  for (const auto& output : outputs) set_output(output.key(), output.value());
  for (const auto& [name, kind] : parts_->metric_kinds) {
    const detail::Compared pair = parts_->compared(kind, outputs, batch);
    detail::NamedMetric& named = parts_->metrics[prefix + name];
    if (!named.metric) named = detail::make_metric(name, kind, pair, parts_->options.ignore_index);
    named.update(pair);
    log(prefix + name, *named.metric, {.prog_bar = true});
  }
}

void SupervisedModule::validation_step(const SupervisedBatch& batch, const Step& step) {
  evaluate(batch, step, "val_");
}

void SupervisedModule::test_step(const SupervisedBatch& batch, const Step& step) { evaluate(batch, step, "test_"); }

SupervisedPrediction SupervisedModule::predict_step(const SupervisedBatch& batch, const Step& /*step*/) {
  return {.outputs = parts_->run(batch).values(), .ids = batch.ids};
}

Optimization SupervisedModule::configure_optimizers() { return optim::AdamW(parameters(), {}); }

}  // namespace fulgur
