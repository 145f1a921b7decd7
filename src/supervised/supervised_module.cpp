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

/// The place of each of the batch's inputs among the model's: by name if it has them all, and otherwise in order.
std::vector<std::size_t> places_of(const SupervisedBatch& batch, const std::vector<std::string>& names) {
  std::vector<std::size_t> places;
  for (const std::string& name : batch.input_names) {
    const auto place = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
    if (place < names.size() && std::ranges::count(places, place) == 0) places.push_back(place);
  }
  if (places.size() == batch.inputs.size()) return places;
  places.resize(batch.inputs.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

const at::Tensor* own_loss_in(const ModelOutputs& outputs) {
  if (const at::Tensor* named = outputs.find("loss")) return named;
  for (const auto& output : outputs) {
    if (output.value().dim() == 0 && output.value().is_floating_point()) return &output.value();
  }
  return nullptr;
}

/// The output that is compared with the target.
const at::Tensor& scores_in(const ModelOutputs& outputs) {
  if (const at::Tensor* named = outputs.find("logits")) return *named;
  for (const auto& output : outputs) {
    if (output.value().dim() > 0) return output.value();
  }
  return outputs.front().value();
}

}  // namespace

struct SupervisedModule::Parts {
  explicit Parts(Options given) : options(std::move(given)) {
    detail::require(!options.path.empty(), "SupervisedModule: path is empty. Name the model's file in model.path.");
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
    const std::vector<std::string>& names = model->input_names();
    std::vector<at::Tensor> inputs(std::max(names.size(), batch.inputs.size()));
    const std::vector<std::size_t> places = places_of(batch, names);
    for (std::size_t i = 0; i < places.size(); ++i) inputs[places[i]] = batch.inputs[i];
    const auto free = std::ranges::find(inputs, false, &at::Tensor::defined);
    if (loss == nullptr && free != inputs.end()) *free = batch.target;
    if (!detail::LoadedModelAccess::graph(*model).converts_inputs) {
      // NumPy's floats are doubles, and tokens are often stored in a type that no op takes.
      for (at::Tensor& input : inputs) {
        if (input.defined() && input.is_floating_point()) input = input.to(floating());
        if (input.defined() && c10::isBarebonesUnsignedType(input.scalar_type())) input = input.to(at::kLong);
      }
    }
    return model->outputs(inputs);
  }

  at::Tensor loss_of(const ModelOutputs& outputs, const SupervisedBatch& batch) const {
    if (loss != nullptr)
      return loss->compute(line_up(loss->kind, scores_in(outputs), batch.target, floating()), options.ignore_index);
    const at::Tensor* own = own_loss_in(outputs);
    detail::require(own != nullptr,
                    "SupervisedModule: the model returns no loss of its own, since none of its outputs is a single "
                    "number. Choose one in model.loss, such as cross_entropy or mse_loss.");
    return *own;
  }

  Options options;
  /// Null for the model's own.
  const detail::NamedLoss* loss = nullptr;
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
    const detail::Compared pair = line_up(kind, scores_in(outputs), batch.target, parts_->floating());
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
