#include <fulgur/supervised/supervised_module.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "models/access.h"
#include "supervised/named_metrics.h"
#include "supervised/network.h"
#include "supervised/placing.h"

namespace fulgur {
namespace {

using detail::ModelOutputs;
using detail::samples_in;

std::int64_t rows_in(const at::Tensor& tensor) { return tensor.dim() == 0 ? 1 : tensor.size(0); }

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
  Parts(Options given, torch::nn::Module& owner) : options(std::move(given)), network(options, owner) {
    detail::require(std::abs(options.class_dim.value_or(1)) == 1,
                    "SupervisedModule: class_dim is {}. Set it to 1, or to -1 for the last dimension.",
                    options.class_dim.value_or(1));
    if (!options.mlp || options.loss != "model") metric_kinds();
  }

  /// Throws if one doesn't go with the loss.
  std::map<std::string, detail::OutputKind> metric_kinds() const {
    const detail::NamedLoss* const loss = network.loss();
    std::map<std::string, detail::OutputKind> kinds;
    for (const std::string& name : options.metrics)
      kinds[name] = detail::kind_for_metric(name, loss ? std::optional(loss->kind) : std::nullopt);
    if (kinds.empty() && options.mlp) kinds[loss->kind == detail::OutputKind::Values ? "mae" : "accuracy"] = loss->kind;
    return kinds;
  }

  at::Tensor own_loss_of(const ModelOutputs& outputs) {
    // It is chosen once, since `squeeze()` makes a single number of the scores too in a batch of one.
    if (own_loss.empty()) own_loss = own_loss_in(outputs);
    return outputs[own_loss];
  }

  detail::MeanLoss loss_of(const ModelOutputs& outputs, const SupervisedBatch& batch) {
    if (const detail::NamedLoss* const loss = network.loss()) {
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
    const std::set<std::size_t>& shifted = detail::LoadedModelAccess::graph(network.model()).shifted_inputs;
    if (shifted.empty() || batch.target.dim() != 2) return false;
    const std::vector<at::Tensor> inputs =
        detail::placed_inputs(batch, network.model().input_names(), /*takes_target=*/true);
    return std::ranges::any_of(shifted, [&](std::size_t place) { return inputs.at(place).is_same(batch.target); });
  }

  struct TrainingLoss {
    detail::MeanLoss to_learn;
    /// The same in the units of the targets.
    at::Tensor to_log;
  };

  /// The last `padding` samples are repeats, which don't count. The model sees them if it can, since its batch norms or
  /// its file may need that many.
  TrainingLoss training_loss(const SupervisedBatch& batch, std::int64_t padding) {
    const std::int64_t samples = samples_in(batch);
    const bool is_all_padding = padding > 0 && padding == samples;
    if (is_all_padding) padding = 0;
    const SupervisedBatch rest = detail::without_padding(batch, padding);
    ModelOutputs outputs = network.run_scaled(network.loss() ? batch : rest);
    for (auto& output : outputs)
      output.value() = detail::without_padding(output.value(), samples, network.loss() ? padding : 0);
    auto [value, count] = loss_of(outputs, network.with_scaled_targets(rest));
    if (is_all_padding) count = at::zeros_like(count);
    if (network.normalization().targets().empty()) return {{value, count}, value};
    const at::NoGradGuard no_grad;
    return {{value, count}, loss_of(network.in_own_units(outputs, rest), rest).value};
  }

  /// What a metric of `kind` gets.
  detail::Compared measured(detail::OutputKind kind, const ModelOutputs& outputs, const SupervisedBatch& batch) {
    detail::Compared pair = compared(kind, outputs, batch).front();
    if (const detail::NamedLoss* const loss = network.loss())
      return loss->takes_logarithms ? detail::Compared{pair.output.exp(), pair.target} : pair;
    if (kind != detail::OutputKind::ClassScores) return pair;
    return as_its_loss_compares(pair, batch, own_loss_of(outputs), options.ignore_index);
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
    for (const std::size_t place : detail::scored_outputs(outputs, network.loss() ? targets.size() : 1, own_loss))
      pairs.push_back(line_up(kind, outputs[place].value(), targets[pairs.size()], options.class_dim));
    return pairs;
  }

  Options options;
  detail::Network network;
  /// The output that is the model's own loss, once a batch has shown it.
  std::string own_loss;
  /// By the keys that they are logged under. Each is made at its first batch, whose shape tells the task.
  std::map<std::string, detail::NamedMetric> metrics;
};

detail::Network& detail::Network::of(const SupervisedModule& module) { return module.parts_->network; }

SupervisedModule::SupervisedModule(const Options& options) : parts_(std::make_unique<Parts>(options, *this)) {
  save_hyperparameters(options);
  if (options.mlp) {
    depends_on_setting("the network", detail::text("{} {}", *options.mlp, detail::lowercase(options.activation)));
  } else {
    depends_on("model.path", model());
  }
  depends_on_setting("the loss", std::string(options.loss == "model" ? "model" : parts_->network.loss()->names));
}

SupervisedModule::~SupervisedModule() = default;

LoadedModel& SupervisedModule::model() const { return parts_->network.model(); }

detail::DataShaped* SupervisedModule::data_shaped() {
  const Options& options = parts_->options;
  return options.mlp || options.normalize == true ? &parts_->network : nullptr;
}

void SupervisedModule::train(bool on) {
  model().train(on);
  Module::train(on);
}

void SupervisedModule::on_before_batch_transfer(SupervisedBatch& batch, const Step& step) {
  if (is_training() && context().stage() == Stage::Fit) parts_->network.learn_from(batch, context());
  const detail::NamedLoss* const loss = parts_->network.loss();
  if (loss == nullptr) return;
  // In training, skip_nonfinite_steps may see to it, and otherwise the fit fails.
  const bool may_be_nan = is_training() || context().stage() == Stage::Predict;
  for (const at::Tensor& target : detail::targets_of(batch)) {
    if (!target.is_cpu()) continue;
    detail::check_target_values(loss->kind, target);
    detail::require(may_be_nan || !target.is_floating_point() || !target.isnan().any().item<bool>(),
                    "SupervisedModule: a target in batch {} is NaN. Fill it in, or remove its sample.", step.batch_idx);
  }
}

Loss SupervisedModule::training_step(const SupervisedBatch& batch, const Step& step) {
  if (samples_in(batch) == 0) return {parts_->network.loss_of_nothing(batch, context()), 0};
  const auto [loss, shown] = parts_->training_loss(batch, step.padding);
  log("train_loss", {shown, loss.count}, {.prog_bar = true, .sync_dist = true});
  return {loss.value, loss.count};
}

void SupervisedModule::evaluate(const SupervisedBatch& batch, const Step& /*step*/, const std::string& prefix) {
  const ModelOutputs outputs = parts_->network.run(batch);
  const auto [loss, count] = parts_->loss_of(outputs, batch);
  log(prefix + "loss", {loss, count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& output : outputs) set_output(output.key(), output.value());
  for (const auto& [name, kind] : parts_->metric_kinds()) {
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
  return {.outputs = parts_->network.run(batch).values(), .ids = batch.ids};
}

Optimization SupervisedModule::configure_optimizers() { return optim::AdamW(parameters(), {}); }

}  // namespace fulgur
