#include <fulgur/supervised/supervised_module.h>

#include <algorithm>
#include <map>
#include <set>

#include <fulgur/optim/optimizers.h>
#include <fulgur/supervised/file_data_module.h>

#include "base/messages.h"
#include "loops/call_parts.h"
#include "supervised/class_report.h"
#include "supervised/exported_options.h"
#include "supervised/named_metrics.h"
#include "supervised/network.h"
#include "supervised/objective.h"
#include "supervised/placing.h"

namespace fulgur {
namespace {

using detail::ModelOutputs;
using detail::samples_in;

constexpr const char* class_counts_key = "class_counts";

bool has_nonfinite(const at::Tensor& input) {
  return input.defined() && input.layout() == at::kStrided && input.is_floating_point() &&
         !input.sum().isfinite().item<bool>() && !input.isfinite().all().item<bool>();
}

/// A model may take NaN for a gap, so an input is to blame only for a loss that is not finite.
void check_loss_survives_inputs(const at::Tensor& loss, const SupervisedBatch& batch, const Step& step,
                                std::string_view key) {
  if (!has_nonfinite(loss)) return;
  const auto input = std::ranges::find_if(batch.inputs, has_nonfinite);
  if (input == batch.inputs.end()) return;
  const std::size_t place = input - batch.inputs.begin();
  detail::fail(
      "SupervisedModule: the input {} has NaN or infinity in batch {} of the {} data, so {} is {}. Fill that in, or "
      "remove its sample.",
      place < batch.input_names.size() ? detail::text("{:?}", batch.input_names[place]) : std::to_string(place),
      step.batch_idx, key.starts_with("test") ? "test" : "validation", key, loss.item<double>());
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
        objective(options, network, [&owner] { return names_in_data(owner.context()).classes; }),
        report(options.metrics) {}

  bool network_is_data_shaped() const { return options.mlp || options.normalize == true; }
  bool has_shapes() const override { return network.has_shapes(); }

  void take_shapes(const State& weights, Context& context) override {
    if (network_is_data_shaped()) network.take_shapes(weights, context);
  }

  void adapt_to(const detail::TrainingSample& sample, Context& context) override {
    if (network_is_data_shaped()) network.adapt_to(sample, context);
    objective.adapt_to(sample, context);
  }

  Options options;
  detail::Network network;
  detail::Objective objective;
  detail::ClassReport report;
  /// What `training_step` has logged.
  std::set<std::string> training_keys{"train_loss"};
  /// By the keys that they are logged under. Each is made at its first batch, whose shape tells the task.
  std::map<std::string, detail::NamedMetric> metrics;
  /// In evaluation. Until then, no step has to wait for a device to see its loss.
  bool has_met_nonfinite_input = false;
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
  depends_on_setting("the loss", parts_->objective.description());
}

SupervisedModule::~SupervisedModule() = default;

LoadedModel& SupervisedModule::model() const { return parts_->network.model(); }

detail::DataShaped* SupervisedModule::data_shaped() {
  return parts_->network_is_data_shaped() || parts_->objective.class_weights().is_balanced() ? parts_.get() : nullptr;
}

void SupervisedModule::train(bool on) {
  model().train(on);
  Module::train(on);
}

void SupervisedModule::on_before_batch_transfer(SupervisedBatch& batch, const Step& step) {
  if (is_training() && context().stage() == Stage::Fit) parts_->network.learn_from(batch, context());
  detail::narrow_for(context().device(), batch);
  // In training, skip_nonfinite_steps may see to it, and otherwise the fit fails.
  const bool may_be_nan = is_training() || context().stage() == Stage::Predict;
  // The gaps of a prepared table get filled.
  if (!may_be_nan && batch.categories.empty() &&
      std::ranges::any_of(batch.inputs, [](const at::Tensor& input) { return input.is_cpu() && has_nonfinite(input); }))
    parts_->has_met_nonfinite_input = true;
  const detail::NamedLoss* const loss = parts_->network.loss();
  if (loss == nullptr) return;
  for (const at::Tensor& target : detail::targets_of(batch)) {
    if (!target.is_cpu()) continue;
    detail::check_target_values(loss->kind, target);
    detail::require(may_be_nan || !target.is_floating_point() || !target.isnan().any().item<bool>(),
                    "SupervisedModule: a target in batch {} is NaN. Fill it in, or remove its sample.", step.batch_idx);
  }
}

Loss SupervisedModule::training_step(const SupervisedBatch& batch, const Step& step) {
  if (samples_in(batch) == 0) return {parts_->network.loss_of_nothing(batch, context()), 0};
  const auto [loss, shown, numbers] = parts_->objective.training_loss(batch, step.padding);
  log("train_loss", {shown, loss.count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& number : numbers)
    log(*parts_->training_keys.insert("train_" + number.key()).first, {*number, loss.count}, {.sync_dist = true});
  return {loss.value, loss.count};
}

void SupervisedModule::evaluate(const SupervisedBatch& batch, const Step& step, const std::string& prefix) {
  if (samples_in(batch) == 0) return;
  const ModelOutputs outputs = parts_->network.run(batch);
  const auto [loss, count] = parts_->objective.loss_of(outputs, batch);
  if (parts_->has_met_nonfinite_input) check_loss_survives_inputs(loss, batch, step, prefix + "loss");
  log(prefix + "loss", {loss, count}, {.prog_bar = true, .sync_dist = true});
  for (const auto& output : outputs) set_output(output.key(), output.value());
  const std::map<std::string, detail::OutputKind> kinds = parts_->objective.metric_kinds();
  for (const auto& number : parts_->objective.roles_of(outputs, batch).numbers(outputs)) {
    if (!kinds.contains(number.key())) log(prefix + number.key(), {*number, count}, {.sync_dist = true});
  }
  if (const auto reported = std::ranges::find_if(kinds, detail::ClassReport::has, &decltype(kinds)::value_type::first);
      reported != kinds.end()) {
    const detail::OutputKind kind = reported->second;
    parts_->report.update(step.dataloader_idx, kind, parts_->objective.measured(kind, outputs, batch),
                          parts_->options.ignore_index);
  }
  for (const auto& [name, kind] : kinds) {
    if (detail::ClassReport::has(name)) continue;
    const detail::Compared pair = parts_->objective.measured(kind, outputs, batch);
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
  const std::vector<double>& counts = parts_->objective.class_weights().counts();
  if (!counts.empty()) (*event.checkpoint)[class_counts_key] = State::of(counts);
}

void SupervisedModule::on_load_checkpoint(Context& /*context*/, const Event& event) {
  const State* counts =
      parts_->objective.class_weights().is_balanced() ? event.checkpoint->find(class_counts_key) : nullptr;
  parts_->objective.class_weights().set_counts(counts ? counts->as<std::vector<double>>() : std::vector<double>());
}

Optimization SupervisedModule::configure_optimizers() { return optim::AdamW(parameters(), {}); }

}  // namespace fulgur
