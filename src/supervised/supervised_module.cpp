#include <fulgur/supervised/supervised_module.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "models/access.h"
#include "supervised/named_metrics.h"
#include "supervised/placing.h"

namespace fulgur {
namespace {

using detail::ModelOutputs;

/// Without the samples that only pad it, unless those are all.
at::Tensor unpadded(const at::Tensor& rows, std::int64_t samples, std::int64_t padding) {
  const bool has_rows = rows.defined() && rows.dim() > 0 && rows.size(0) == samples;
  return has_rows && padding > 0 && padding < samples ? rows.narrow(0, 0, samples - padding) : rows;
}

std::int64_t rows_in(const at::Tensor& tensor) { return tensor.dim() == 0 ? 1 : tensor.size(0); }

std::int64_t samples_in(const SupervisedBatch& batch) {
  return batch.inputs.empty() ? 1 : rows_in(batch.inputs.front());
}

/// A language model gets its own input as the labels, and shifts them itself: each place predicts the next. Its loss
/// shows whether it does.
detail::Compared as_its_loss_compares(const detail::Compared& pair, const SupervisedBatch& batch,
                                      const at::Tensor& loss, std::int64_t ignore_index) {
  if (batch.target.dim() != 2 || batch.target.is_floating_point() || batch.target.size(1) < 2) return pair;
  const at::Tensor labels = batch.target.to(at::kLong);
  const at::Tensor is_ignored = labels == ignore_index;
  const auto is_echoed = [&](const at::Tensor& input) {
    return input.sizes() == labels.sizes() && !input.is_floating_point() &&
           (input.to(at::kLong) == labels).logical_or(is_ignored).all().item<bool>();
  };
  if (std::ranges::none_of(batch.inputs, is_echoed) || is_ignored.all().item<bool>()) return pair;
  const at::Tensor next = at::constant_pad_nd(labels.slice(1, 1), {0, 1}, ignore_index);
  const detail::Compared shifted{pair.output, next.reshape_as(pair.target)};
  const auto own = loss.item<double>();
  const auto distance = [&](const detail::Compared& one) {
    return std::abs(detail::find_loss("ce").compute(one, ignore_index).item<double>() - own);
  };
  const double as_it_is = distance(pair);
  const double if_shifted = distance(shifted);
  detail::require(!(std::min(as_it_is, if_shifted) > 0.02 * own + 1e-4),
                  "SupervisedModule: the labels are the model's own input, and its loss doesn't show which token each "
                  "score is for. Leave model.metrics out, or shift the labels in the data and use cross_entropy.");
  return as_it_is <= if_shifted ? pair : shifted;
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
    model = load_model(options.path, {.eval_path = options.eval_path, .train_all_layers = options.train_all_layers});
    for (const at::Tensor& parameter : model->parameters()) {
      if (!weight.defined() && parameter.is_floating_point()) weight = parameter;
    }
  }

  at::ScalarType floating() const { return weight.defined() ? weight.scalar_type() : at::kFloat; }

  ModelOutputs run(const SupervisedBatch& batch) const {
    std::vector<at::Tensor> inputs =
        detail::placed_inputs(batch, model->input_names(), /*takes_target=*/loss == nullptr);
    if (!detail::LoadedModelAccess::graph(*model).converts_inputs) {
      // NumPy's floats are doubles, and tokens are often stored in a type that no op takes.
      for (at::Tensor& input : inputs) {
        if (!input.defined()) continue;
        const at::ScalarType type = input.scalar_type();
        if (input.is_floating_point()) input = input.to(floating());
        if (type == at::kShort || c10::isBarebonesUnsignedType(type)) input = input.to(at::kLong);
      }
    }
    if (model->is_training()) return model->outputs(inputs);
    // Evaluating must teach the model nothing, whatever its file does.
    std::vector<std::pair<at::Tensor, at::Tensor>> kept;
    for (const at::Tensor& buffer : detail::LoadedModelAccess::buffers_written_in_evaluation(*model))
      kept.emplace_back(buffer, buffer.detach().clone());
    ModelOutputs outputs = model->outputs(inputs);
    for (const auto& [buffer, values] : kept) buffer.detach().copy_(values);
    return outputs;
  }

  at::Tensor own_loss_of(const ModelOutputs& outputs) {
    // It is chosen once, since `squeeze()` makes a single number of the scores too in a batch of one.
    if (own_loss.empty()) own_loss = own_loss_in(outputs);
    return outputs[own_loss];
  }

  detail::MeanLoss loss_of(const ModelOutputs& outputs, const SupervisedBatch& batch) {
    if (loss != nullptr) {
      const std::vector<detail::Compared> pairs = compared(loss->kind, outputs, batch);
      if (pairs.size() == 1) return mean_loss(*loss, pairs.front(), options.ignore_index);
      at::Tensor sum = loss->compute(pairs.front(), options.ignore_index);
      for (const detail::Compared& pair : std::span(pairs).subspan(1))
        sum = sum + loss->compute(pair, options.ignore_index);
      return {sum, detail::as_count(rows_in(batch.target), sum)};
    }
    const at::Tensor value = own_loss_of(outputs);
    if (!batch.target.defined() || !batch.more_targets.empty())
      return {value, detail::as_count(samples_in(batch), value)};
    return {value,
            detail::count_of(shifts_target(batch) ? batch.target.slice(1, 1) : batch.target, options.ignore_index)};
  }

  /// Whether the model predicts each label from those before it, so that the first of each row is no part of its loss.
  bool shifts_target(const SupervisedBatch& batch) const {
    const std::set<std::size_t>& shifted = detail::LoadedModelAccess::graph(*model).shifted_inputs;
    if (shifted.empty() || batch.target.dim() != 2) return false;
    const std::vector<at::Tensor> inputs = detail::placed_inputs(batch, model->input_names(), /*takes_target=*/true);
    return std::ranges::any_of(shifted, [&](std::size_t place) { return inputs.at(place).is_same(batch.target); });
  }

  /// The last `padding` samples are repeats, which don't count. The model sees them if it can, since its batch norms or
  /// its file may need that many.
  detail::MeanLoss training_loss(const SupervisedBatch& batch, std::int64_t padding) {
    if (padding == 0) return loss_of(run(batch), batch);
    const std::int64_t samples = samples_in(batch);
    SupervisedBatch rest = batch;
    rest.target = unpadded(batch.target, samples, padding);
    for (at::Tensor& input : rest.inputs) input = unpadded(input, samples, padding);
    for (at::Tensor& target : rest.more_targets) target = unpadded(target, samples, padding);
    ModelOutputs outputs = run(loss ? batch : rest);
    for (auto& output : outputs) output.value() = unpadded(output.value(), samples, loss ? padding : 0);
    const auto [value, count] = loss_of(outputs, rest);
    return {value, padding < samples ? count : at::zeros_like(count)};
  }

  /// What a metric of `kind` gets.
  detail::Compared measured(detail::OutputKind kind, const ModelOutputs& outputs, const SupervisedBatch& batch) {
    detail::Compared pair = compared(kind, outputs, batch).front();
    if (loss != nullptr) return loss->takes_logarithms ? detail::Compared{pair.output.exp(), pair.target} : pair;
    if (kind != detail::OutputKind::ClassScores) return pair;
    return as_its_loss_compares(pair, batch, own_loss_of(outputs), options.ignore_index);
  }

  /// The outputs that so many targets belong to: the first ones that are no loss, and in any case "logits".
  std::vector<at::Tensor> scored(const ModelOutputs& outputs, std::size_t targets) const {
    std::vector<at::Tensor> chosen;
    for (const auto& output : outputs) {
      if (output.key() == "loss" || output.key() == own_loss) continue;
      const bool would_be_left_out = output.key() == "logits" && chosen.size() >= targets;
      chosen.insert(would_be_left_out ? chosen.begin() : chosen.end(), output.value());
    }
    detail::require(!chosen.empty(),
                    "SupervisedModule: the model returns only its loss, so there is nothing to compare with the "
                    "target. Let it return its scores too.");
    detail::require(targets <= chosen.size(),
                    "SupervisedModule: there are {} targets, and the model has {} outputs for them. Pass no more.",
                    targets, chosen.size());
    chosen.resize(targets);
    return chosen;
  }

  /// Each target with its output. A model that has its own loss may take further targets for anything.
  std::vector<detail::Compared> compared(detail::OutputKind kind, const ModelOutputs& outputs,
                                         const SupervisedBatch& batch) const {
    detail::require(batch.target.defined(),
                    "SupervisedModule: there is no target. Name its array or column in data.target, or in a solver "
                    "pass it after the inputs.");
    detail::require(kind != detail::OutputKind::Values || !batch.target_is_class,
                    "SupervisedModule: the target holds the names of classes, and a loss or metric for values would "
                    "take their numbers for amounts. Use cross_entropy, or give a target of numbers.");
    const std::vector<at::Tensor> targets = detail::targets_of(batch);
    std::vector<detail::Compared> pairs;
    for (const at::Tensor& output : scored(outputs, loss ? targets.size() : 1))
      pairs.push_back(line_up(kind, output, targets[pairs.size()], options.class_dim));
    return pairs;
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
  depends_on("model.path", model());
  depends_on_setting("the loss", std::string(parts_->loss ? parts_->loss->names : "model"));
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

void SupervisedModule::on_before_batch_transfer(SupervisedBatch& batch, const Step& step) {
  if (parts_->loss == nullptr) return;
  // In training, skip_nonfinite_steps may see to it, and otherwise the fit fails.
  const bool may_be_nan = is_training() || context().stage() == Stage::Predict;
  for (const at::Tensor& target : detail::targets_of(batch)) {
    if (!target.is_cpu()) continue;
    detail::check_target_values(parts_->loss->kind, target);
    detail::require(may_be_nan || !target.is_floating_point() || !target.isnan().any().item<bool>(),
                    "SupervisedModule: a target in batch {} is NaN. Fill it in, or remove its sample.", step.batch_idx);
  }
}

Loss SupervisedModule::training_step(const SupervisedBatch& batch, const Step& step) {
  const auto [loss, count] = parts_->training_loss(batch, step.padding);
  log("train_loss", {loss, count}, {.prog_bar = true, .sync_dist = true});
  return {loss, count};
}

void SupervisedModule::evaluate(const SupervisedBatch& batch, const Step& /*step*/, const std::string& prefix) {
  const ModelOutputs outputs = parts_->run(batch);
  const auto [loss, count] = parts_->loss_of(outputs, batch);
  log(prefix + "loss", {loss, count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& output : outputs) set_output(output.key(), output.value());
  for (const auto& [name, kind] : parts_->metric_kinds) {
    const detail::Compared pair = parts_->measured(kind, outputs, batch);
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
