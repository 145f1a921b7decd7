#include <fulgur/supervised/supervised_module.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include <fulgur/optim/optimizers.h>
#include <fulgur/supervised/file_data_module.h>

#include "base/messages.h"
#include "loops/call_parts.h"
#include "models/access.h"
#include "supervised/class_report.h"
#include "supervised/class_weights.h"
#include "supervised/exported_options.h"
#include "supervised/named_metrics.h"
#include "supervised/network.h"
#include "supervised/output_roles.h"
#include "supervised/placing.h"

namespace fulgur {
namespace {

using detail::ModelOutputs;
using detail::samples_in;

constexpr const char* class_counts_key = "class_counts";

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
    return std::abs(detail::find_loss("ce").compute(one, {ignore_index}).item<double>() - own);
  };
  const double as_it_is = distance(pair);
  const double if_shifted = distance(shifted);
  detail::require(!(std::min(as_it_is, if_shifted) > 0.02 * own + 1e-4),
                  "SupervisedModule: the labels are the model's own input, and its loss doesn't show which token each "
                  "score is for. Leave model.metrics out, or shift the labels in the data and use cross_entropy.");
  return as_it_is <= if_shifted ? pair : shifted;
}

detail::ClassReport::Names names_in_data(Context& context) {
  const auto* files = dynamic_cast<const FileDataModule*>(&detail::data_module_of(context));
  if (files == nullptr) return {};
  const FileDataModule::OutputNames names = files->output_names();
  return {.classes = names.classes, .labels = names.targets};
}

}  // namespace

struct SupervisedModule::Parts final : detail::DataShaped {
  Parts(Options given, SupervisedModule& owner)
      : options(std::move(given)),
        network(options, owner),
        class_weights(options.class_weights, [&owner] { return names_in_data(owner.context()).classes; }),
        report(options.metrics) {
    detail::require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
                    "SupervisedModule: label_smoothing is {}. Set it between 0 and 1.", options.label_smoothing);
    detail::require(std::abs(options.class_dim.value_or(1)) == 1,
                    "SupervisedModule: class_dim is {}. Set it to 1, or to -1 for the last dimension.",
                    options.class_dim.value_or(1));
    if (options.mlp && options.loss == "model") return;  // The data decides on the loss.
    metric_kinds();
    check_loss_options();
  }

  bool network_is_data_shaped() const { return options.mlp || options.normalize == true; }
  bool has_shapes() const override { return network.has_shapes(); }

  void take_shapes(const State& weights, Context& context) override {
    if (network_is_data_shaped()) network.take_shapes(weights, context);
  }

  void adapt_to(const detail::TrainingSample& sample, Context& context) override {
    if (network_is_data_shaped()) network.adapt_to(sample, context);
    if (!class_weights.is_balanced()) return;
    check_loss_options();
    // A branch may have other data.
    if (class_weights.counts().empty() || context.ckpt_path().empty() || context.is_branch())
      class_weights.count(sample, context.group(), network.loss()->kind, options.ignore_index);
  }

  void check_loss_options() const {
    const detail::NamedLoss* const loss = network.loss();
    const std::string_view remedy =
        loss ? "Leave it out, or for classes use cross_entropy."
             : "Set model.loss to cross_entropy, which then takes the place of the model's own.";
    detail::require(!class_weights.is_set() || (loss != nullptr && loss->kind != detail::OutputKind::Values),
                    "SupervisedModule: class_weights is for Fulgur's losses for classes. {}", remedy);
    detail::require(options.label_smoothing == 0 || (loss != nullptr && loss->names.starts_with("cross_entropy")),
                    "SupervisedModule: label_smoothing is for the loss cross_entropy. {}", remedy);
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

  const detail::OutputRoles& roles_of(const ModelOutputs& outputs, const SupervisedBatch& batch) {
    if (!roles) {
      roles = network.loss() ? detail::OutputRoles::for_targets(outputs, 1 + batch.more_targets.size())
                             : detail::OutputRoles::with_own_loss(outputs);
    }
    return *roles;
  }

  /// An exported model runs without its labels too, and then leaves out the losses that need them.
  void check_has_labels(const SupervisedBatch& batch) const {
    if (!detail::LoadedModelAccess::graph(network.model()).converts_inputs) return;
    const std::vector<std::string>& names = network.model().input_names();
    const std::vector<at::Tensor> inputs = detail::placed_inputs(batch, names, /*takes_target=*/true);
    for (std::size_t place = 0; place < names.size(); ++place) {
      detail::require(
          inputs[place].defined(),
          "SupervisedModule: the model's input {:?} is missing, and its loss needs all that the export had. "
          "Name the target in data.target, or in a solver pass it after the inputs.",
          names[place]);
    }
  }

  detail::LossSettings settings_for(const detail::NamedLoss& loss, const std::vector<detail::Compared>& pairs) {
    detail::LossSettings settings{.ignore_index = options.ignore_index, .label_smoothing = options.label_smoothing};
    check_loss_options();
    if (!class_weights.is_set()) return settings;
    detail::require(pairs.size() == 1,
                    "SupervisedModule: class_weights is for one target, and there are {}. Leave it out.", pairs.size());
    const at::Tensor& output = pairs.front().output;
    settings.class_weights =
        class_weights.for_classes(loss.kind == detail::OutputKind::ClassScores ? output.size(1) : 2, output);
    return settings;
  }

  detail::MeanLoss loss_of(const ModelOutputs& outputs, const SupervisedBatch& batch) {
    if (const detail::NamedLoss* const loss = network.loss()) {
      const std::vector<detail::Compared> pairs = compared(loss->kind, outputs, batch);
      const detail::LossSettings settings = settings_for(*loss, pairs);
      if (pairs.size() == 1) return mean_loss(*loss, pairs.front(), settings);
      at::Tensor sum = loss->compute(pairs.front(), settings);
      for (const detail::Compared& pair : std::span(pairs).subspan(1)) sum = sum + loss->compute(pair, settings);
      return {sum, detail::as_count(rows_in(batch.target), sum)};
    }
    check_has_labels(batch);
    const at::Tensor value = roles_of(outputs, batch).own_loss(outputs);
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
    ModelOutputs numbers;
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
    const ModelOutputs numbers = roles_of(outputs, rest).numbers(outputs);
    if (network.normalization().targets().empty()) return {{value, count}, value, numbers};
    const at::NoGradGuard no_grad;
    return {{value, count}, loss_of(network.in_own_units(outputs, rest), rest).value, numbers};
  }

  /// What a metric of `kind` gets.
  detail::Compared measured(detail::OutputKind kind, const ModelOutputs& outputs, const SupervisedBatch& batch) {
    detail::Compared pair = compared(kind, outputs, batch).front();
    if (const detail::NamedLoss* const loss = network.loss())
      return loss->takes_logarithms ? detail::Compared{pair.output.exp(), pair.target} : pair;
    if (kind != detail::OutputKind::ClassScores) return pair;
    return as_its_loss_compares(pair, batch, roles_of(outputs, batch).own_loss(outputs), options.ignore_index);
  }

  /// Each target with its output. A model that has its own loss may take further targets for anything.
  std::vector<detail::Compared> compared(detail::OutputKind kind, const ModelOutputs& outputs,
                                         const SupervisedBatch& batch) {
    detail::require(batch.target.defined(),
                    "SupervisedModule: there is no target. Name its array or column in data.target, or in a solver "
                    "pass it after the inputs.");
    detail::require(kind != detail::OutputKind::Values || !batch.target_is_class,
                    "SupervisedModule: the target holds the names of classes, and a loss or metric for values would "
                    "take their numbers for amounts. Use cross_entropy, or give a target of numbers.");
    const std::vector<at::Tensor> targets = detail::targets_of(batch);
    detail::require(network.mlp() == nullptr || targets.size() >= outputs.size(),
                    "SupervisedModule: the network was trained on {} targets, and gets {}. Give it all of them.",
                    outputs.size(), targets.size());
    std::vector<detail::Compared> pairs;
    const ModelOutputs scores = roles_of(outputs, batch).scores(outputs);
    for (const std::size_t place : detail::scored_outputs(scores, network.loss() ? targets.size() : 1))
      pairs.push_back(line_up(kind, scores[place].value(), targets[pairs.size()], options.class_dim));
    return pairs;
  }

  Options options;
  detail::Network network;
  detail::ClassWeights class_weights;
  detail::ClassReport report;
  /// Once a batch has shown them.
  std::optional<detail::OutputRoles> roles;
  /// What `training_step` has logged.
  std::set<std::string> training_keys{"train_loss"};
  /// By the keys that they are logged under. Each is made at its first batch, whose shape tells the task.
  std::map<std::string, detail::NamedMetric> metrics;
};

detail::Network& detail::Network::of(const SupervisedModule& module) { return module.parts_->network; }

SupervisedModule::SupervisedModule(const Options& options)
    : parts_(std::make_unique<Parts>(detail::with_options_of_file(options), *this)) {
  save_hyperparameters(options);
  if (options.mlp) {
    depends_on_setting("the network", detail::text("{} {}", *options.mlp, detail::lowercase(options.activation)));
  } else {
    depends_on("model.path", model());
  }
  depends_on_setting("the loss",
                     std::string(parts_->options.loss == "model" ? "model" : parts_->network.loss()->names));
}

SupervisedModule::~SupervisedModule() = default;

LoadedModel& SupervisedModule::model() const { return parts_->network.model(); }

detail::DataShaped* SupervisedModule::data_shaped() {
  return parts_->network_is_data_shaped() || parts_->class_weights.is_balanced() ? parts_.get() : nullptr;
}

void SupervisedModule::train(bool on) {
  model().train(on);
  Module::train(on);
}

void SupervisedModule::on_before_batch_transfer(SupervisedBatch& batch, const Step& step) {
  if (is_training() && context().stage() == Stage::Fit) parts_->network.learn_from(batch, context());
  detail::narrow_for(context().device(), batch);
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
  const auto [loss, shown, numbers] = parts_->training_loss(batch, step.padding);
  log("train_loss", {shown, loss.count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& number : numbers)
    log(*parts_->training_keys.insert("train_" + number.key()).first, {*number, loss.count}, {.sync_dist = true});
  return {loss.value, loss.count};
}

void SupervisedModule::evaluate(const SupervisedBatch& batch, const Step& step, const std::string& prefix) {
  if (samples_in(batch) == 0) return;
  const ModelOutputs outputs = parts_->network.run(batch);
  const auto [loss, count] = parts_->loss_of(outputs, batch);
  log(prefix + "loss", {loss, count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& output : outputs) set_output(output.key(), output.value());
  const std::map<std::string, detail::OutputKind> kinds = parts_->metric_kinds();
  for (const auto& number : parts_->roles_of(outputs, batch).numbers(outputs)) {
    if (!kinds.contains(number.key())) log(prefix + number.key(), {*number, count}, {.sync_dist = true});
  }
  if (const auto reported = std::ranges::find_if(kinds, detail::ClassReport::has, &decltype(kinds)::value_type::first);
      reported != kinds.end()) {
    const detail::OutputKind kind = reported->second;
    parts_->report.update(step.dataloader_idx, kind, parts_->measured(kind, outputs, batch),
                          parts_->options.ignore_index);
  }
  for (const auto& [name, kind] : kinds) {
    if (detail::ClassReport::has(name)) continue;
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
  const ModelOutputs outputs = parts_->network.run(batch);
  return {.outputs = outputs.values(), .ids = batch.ids, .output_names = outputs.keys()};
}

// With `log`, a monitor would take these for an epoch's values, which go out of date.
void SupervisedModule::on_train_epoch_end(Context& context, const Event& /*event*/) {
  if (context.logger_step() >= context.options().log_every_n_steps || !context.shared_metric("train_loss")) return;
  Scalars row{{"epoch", static_cast<double>(context.current_epoch())}};
  for (const std::string& key : parts_->training_keys) {
    if (const std::optional<double> value = context.metric(key)) row[key] = *value;
  }
  for (const auto& logger : context.loggers())
    logger->log_metrics(row, std::max<std::int64_t>(context.logger_step() - 1, 0));
}

void SupervisedModule::on_validation_epoch_start(Context& /*context*/, const Event& /*event*/) {
  parts_->report.clear();
}

void SupervisedModule::on_validation_epoch_end(Context& context, const Event& /*event*/) {
  if (parts_->report.is_wanted()) parts_->report.finish(context, "val", names_in_data(context));
}

void SupervisedModule::on_test_epoch_start(Context& /*context*/, const Event& /*event*/) { parts_->report.clear(); }

void SupervisedModule::on_test_epoch_end(Context& context, const Event& /*event*/) {
  if (parts_->report.is_wanted()) parts_->report.finish(context, "test", names_in_data(context));
}

void SupervisedModule::on_save_checkpoint(Context& /*context*/, const Event& event) {
  const std::vector<double>& counts = parts_->class_weights.counts();
  if (!counts.empty()) (*event.checkpoint)[class_counts_key] = State::of(counts);
}

void SupervisedModule::on_load_checkpoint(Context& /*context*/, const Event& event) {
  const State* counts = parts_->class_weights.is_balanced() ? event.checkpoint->find(class_counts_key) : nullptr;
  parts_->class_weights.set_counts(counts ? counts->as<std::vector<double>>() : std::vector<double>());
}

Optimization SupervisedModule::configure_optimizers() { return optim::AdamW(parameters(), {}); }

}  // namespace fulgur
