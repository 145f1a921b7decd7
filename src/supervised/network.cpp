#include "supervised/network.h"

#include <algorithm>

#include <ATen/ATen.h>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "core/features.h"
#include "device/capabilities.h"
#include "device/random_state.h"
#include "distributed/access.h"
#include "libtorch/generators.h"
#include "models/access.h"
#include "state/layer_modes.h"
#include "supervised/placing.h"

namespace fulgur::detail {
namespace {

std::shared_ptr<LoadedModel> model_for(const SupervisedModuleOptions& options) {
  if (options.mlp) return LoadedModelAccess::mlp(*options.mlp, options.activation, options.path);
  require(!options.path.empty(),
          "SupervisedModule: there is no model. Name its file in model.path, or give the hidden widths of a plain "
          "network in model.mlp, as in [32, 32].");
  return LoadedModelAccess::load(options.path,
                                 {.eval_path = options.eval_path, .train_all_layers = options.train_all_layers},
                                 {.as_trained = true});
}

/// All numbers of a sample in one row.
at::Tensor side_by_side(const std::vector<at::Tensor>& inputs) {
  require(!inputs.empty(), "SupervisedModule: there is no input. Pass at least one array.");
  std::vector<at::Tensor> parts;
  for (const at::Tensor& input : inputs) {
    const at::Tensor rows = input.dim() < 2 ? input.reshape({-1, 1}) : input.flatten(1);
    require(rows.size(0) == (parts.empty() ? rows : parts.front()).size(0),
            "SupervisedModule: two inputs have the shapes {} and {}. Each needs a row for every sample.",
            inputs.front().sizes(), input.sizes());
    parts.push_back(rows.is_floating_point() ? rows : rows.to(at::kFloat));
  }
  return parts.size() == 1 ? parts.front() : at::cat(parts, 1);
}

/// See `MlpSizes::arrays`. Dimensions of size 1 make no difference.
std::vector<std::vector<std::int64_t>> arrangement_of(const std::vector<at::Tensor>& inputs) {
  std::vector<std::vector<std::int64_t>> shapes;
  if (inputs.size() == 1 && inputs.front().dim() <= 2) return shapes;
  for (const at::Tensor& input : inputs) {
    std::ranges::copy_if(input.sizes().slice(input.dim() > 0 ? 1 : 0), std::back_inserter(shapes.emplace_back()),
                         [](std::int64_t size) { return size > 1; });
  }
  if (shapes.size() == 1 && shapes.front().size() < 2) shapes.clear();
  return shapes;
}

}  // namespace

void narrow_for(at::Device device, SupervisedBatch& batch) {
  if (device.is_cpu() || widest_type(device) == at::kDouble) return;
  for (at::Tensor* tensor : tensors_in(batch)) {
    if (tensor->scalar_type() == at::kDouble) *tensor = tensor->to(at::kFloat);
  }
}

std::vector<std::size_t> scored_outputs(const ModelOutputs& outputs, std::size_t targets, std::string_view own_loss) {
  std::vector<std::size_t> chosen;
  for (std::size_t place = 0; place < outputs.size(); ++place) {
    const std::string& name = outputs[place].key();
    if (name == "loss" || name == own_loss) continue;
    const bool would_be_left_out = name == "logits" && chosen.size() >= targets;
    chosen.insert(would_be_left_out ? chosen.begin() : chosen.end(), place);
  }
  require(!chosen.empty(),
          "SupervisedModule: the model returns only its loss, so there is nothing to compare with the target. Let it "
          "return its scores too.");
  require(targets <= chosen.size(),
          "SupervisedModule: there are {} targets, and the model has {} outputs for them. Pass no more.", targets,
          chosen.size());
  chosen.resize(targets);
  return chosen;
}

Network::Network(const SupervisedModuleOptions& options, torch::nn::Module& owner)
    : loss_(options.loss == "model" ? nullptr : &find_loss(options.loss)),
      num_classes_(options.num_classes),
      ignore_index_(options.ignore_index),
      normalizes_(options.normalize.value_or(options.mlp.has_value())),
      model_(model_for(options)),
      mlp_(dynamic_cast<Mlp*>(&LoadedModelAccess::graph(*model_))),
      normalization_(owner) {
  require_at_least("SupervisedModule", "num_classes", num_classes_.value_or(2), 2);
  for (const at::Tensor& parameter : model_->parameters()) {
    if (!weight_.defined() && parameter.is_floating_point()) weight_ = parameter;
  }
  for (const auto& own : model_->named_parameters(/*recurse=*/false))
    owner.register_parameter(own.key(), *own, own->requires_grad());
  for (const auto& own : model_->named_buffers(/*recurse=*/false)) owner.register_buffer(own.key(), *own);
  for (const auto& child : model_->named_children()) owner.register_module(child.key(), *child);
  if (const State exported = LoadedModelAccess::further_weights(*model_); !exported.is_null()) {
    take_shapes(exported, at::kCPU);
    load_state_dict(owner, exported, {.strict = false});
  }
}

const NamedLoss* Network::loss() const {
  if (loss_ != nullptr || mlp_ == nullptr) return loss_;
  static const NamedLoss& for_classes = find_loss("cross_entropy");
  static const NamedLoss& for_values = find_loss("mse_loss");
  return mlp_->sizes() && mlp_->sizes()->has_classes ? &for_classes : &for_values;
}

ModelNeeds Network::needs(at::Device device) const {
  using enum ModelNeeds::Target;
  ModelNeeds needs{
      .prepares_tables = normalizes_,
      .ignore_index = ignore_index_,
      .adapts_to_classes = mlp_ != nullptr && !num_classes_,
      .shape_of_scores = [=, this](const SupervisedBatch& batch) { return shapes_of_scores(batch, device).front(); }};
  if (loss_ == nullptr && mlp_ != nullptr) needs.target = num_classes_ ? Classes : Either;
  if (loss_ != nullptr && loss_->kind == OutputKind::ClassScores) needs.target = Classes;
  if (loss_ != nullptr && loss_->kind == OutputKind::Values) needs.target = Amounts;
  return needs;
}

// Only a run shows that for every kind of file. What makes it fail is for the first step to report.
Network::Shapes Network::shapes_of_scores(SupervisedBatch batch, at::Device device) const try {
  if (mlp_) return {num_classes_ ? std::vector{samples_in(batch), *num_classes_} : std::vector<std::int64_t>()};
  if (normalizes_ && !batch.categories.empty() && normalization_.encoder() == nullptr)
    batch.inputs = {at::zeros({samples_in(batch), ColumnEncoder::inputs_for(batch.categories)})};
  narrow_for(device, batch);
  for (at::Tensor* tensor : tensors_in(batch)) *tensor = tensor->to(device).clone();
  const at::NoGradGuard no_grad;
  const EvalScope evaluates(*model_);
  const IsolatedRandomState draws_nothing(device);
  const ModelOutputs outputs = run_scaled(batch);
  Shapes shapes;
  for (const std::size_t place : scored_outputs(outputs, loss_ ? 1 + batch.more_targets.size() : 1))
    shapes.push_back(outputs[place].value().sizes().vec());
  return shapes;
} catch (const std::exception&) {
  return Shapes(1);
}

std::vector<at::Tensor> Network::inputs_of(const SupervisedBatch& batch) const {
  if (mlp_ == nullptr) return placed_inputs(batch, model_->input_names(), /*takes_target=*/loss_ == nullptr);
  if (const auto& sizes = mlp_->sizes(); sizes && !sizes->arrays.empty()) {
    const Shapes given = arrangement_of(batch.inputs);
    require(
        given.empty() || given == sizes->arrays,
        "SupervisedModule: a sample's inputs have the shapes {}, and in training had {}. Give the arrays, and their "
        "dimensions, in that order.",
        given, sizes->arrays);
  }
  return {side_by_side(batch.inputs)};
}

ModelOutputs Network::run_scaled(const SupervisedBatch& batch) const {
  std::vector<at::Tensor> inputs = inputs_of(batch);
  normalization_.apply(inputs);
  if (!LoadedModelAccess::graph(*model_).converts_inputs) {
    // NumPy's floats are doubles, and tokens are often stored in a type that no op takes.
    for (at::Tensor& input : inputs) {
      if (!input.defined()) continue;
      const at::ScalarType type = input.scalar_type();
      if (input.is_floating_point()) input = input.to(weight_.defined() ? weight_.scalar_type() : at::kFloat);
      if (type == at::kShort || c10::isBarebonesUnsignedType(type)) input = input.to(at::kLong);
    }
  }
  if (model_->is_training()) return model_->outputs(inputs);
  // Evaluating must teach the model nothing, whatever its file does.
  std::vector<std::pair<at::Tensor, at::Tensor>> kept;
  for (const at::Tensor& buffer : LoadedModelAccess::buffers_written_in_evaluation(*model_))
    kept.emplace_back(buffer, buffer.detach().clone());
  ModelOutputs outputs = model_->outputs(inputs);
  for (const auto& [buffer, values] : kept) buffer.detach().copy_(values);
  return outputs;
}

ModelOutputs Network::in_own_units(ModelOutputs scaled, const SupervisedBatch& batch) const {
  if (normalization_.targets().empty()) return scaled;
  const auto is_double = [](const at::Tensor& tensor) { return tensor.defined() && tensor.dtype() == at::kDouble; };
  const bool has_doubles = std::ranges::any_of(batch.inputs, is_double) || is_double(batch.target);
  const std::vector<std::size_t> places = scored_outputs(scaled, normalization_.targets().rbegin()->first + 1);
  for (const auto& [target, scaler] : normalization_.targets()) {
    at::Tensor& output = scaled[places[target]].value();
    output = scaler->undo(has_doubles ? output.to(at::kDouble) : output);
  }
  return scaled;
}

SupervisedBatch Network::with_scaled_targets(SupervisedBatch batch) const {
  for (const auto& [place, scaler] : normalization_.targets()) {
    if (!batch.target.defined() || place > std::ssize(batch.more_targets)) break;
    at::Tensor& target = place == 0 ? batch.target : batch.more_targets[place - 1];
    target = scaler->apply(target);
  }
  return batch;
}

bool Network::ignores_all_of(const SupervisedBatch& batch) const {
  if (!batch.target.defined() || batch.target.is_floating_point() || !batch.more_targets.empty()) return false;
  return (loss() == nullptr || loss()->kind == OutputKind::ClassScores) &&
         (batch.target == ignore_index_).all().item<bool>();
}

// Many models can't take no rows, such as one with view(n, -1).
at::Tensor Network::loss_of_nothing(const SupervisedBatch& batch, Context& context) const {
  const auto is_batch_norm = [](const std::shared_ptr<torch::nn::Module>& layer) {
    const auto buffers = layer->named_buffers(/*recurse=*/false).keys();
    return layer->name().find("BatchNorm") != std::string::npos || std::ranges::any_of(buffers, is_running_statistic);
  };
  const bool shares_norms = context.world_size() > 1 && context.options().sync_batchnorm &&
                            std::ranges::any_of(model_->modules(), is_batch_norm);
  return shares_norms || !Features(context).offers(need::whole_model) ? run_scaled(batch).front()->sum()
                                                                      : at::zeros({});
}

bool Network::has_classes(const SupervisedBatch& batch) const {
  if (loss_ != nullptr || mlp_ == nullptr) return loss_ != nullptr && loss_->kind == OutputKind::ClassScores;
  return batch.target_is_class || (batch.target.defined() && !batch.target.is_floating_point());
}

Normalization::Statistics Network::statistics_of(const SupervisedBatch& batch, const Shapes& outputs) const {
  Normalization::Statistics found;
  if (!normalizes_) return found;
  const std::vector<at::Tensor> targets = targets_of(batch);
  for (std::int64_t place = 0; const at::Tensor& input : inputs_of(batch)) {
    const auto is_input = [&](const at::Tensor& target) { return target.is_same(input); };
    if (input.defined() && input.is_floating_point() && std::ranges::none_of(targets, is_input))
      found.inputs[place] = moments_of(input);
    ++place;
  }
  if (!batch.categories.empty()) {
    require(batch.inputs.size() == 1 && found.inputs.size() == 1 && batch.inputs.front().dim() == 2 &&
                batch.inputs.front().size(1) == std::ssize(batch.categories),
            "SupervisedModule: a batch has the categories of {0} columns. Give it one input of floats, with the shape "
            "[rows, {0}].",
            batch.categories.size());
    found.categories = batch.categories;
    // Without moments, a column is not scaled.
    for (std::size_t column = 0; Moments& moments : found.inputs.begin()->second) {
      if (batch.categories[column++] >= 0) moments = {};
    }
  }
  const bool are_amounts =
      loss_ ? loss_->kind == OutputKind::Values && !loss_->takes_logarithms : mlp_ != nullptr && !has_classes(batch);
  for (std::int64_t place = 0; are_amounts && place < std::ssize(targets); ++place) {
    // A target may leave out the one channel that its output has.
    const auto scaler = normalization_.targets().find(place);
    const bool has_one_channel =
        scaler != normalization_.targets().end()
            ? scaler->second->mean.numel() == 1
            : place < std::ssize(outputs) && outputs[place].size() > 2 && outputs[place][1] == 1;
    found.targets[place] = moments_of(has_one_channel ? targets[place].flatten() : targets[place]);
  }
  return found;
}

Mlp::Sizes Network::sizes_for(const SupervisedBatch& batch, bool sees_all_classes) const {
  require(batch.target.defined(),
          "SupervisedModule: there is no target. Name its array or column in data.target, or in a solver pass it after "
          "the inputs.");
  const bool is_encoded = normalizes_ && !batch.categories.empty();
  Mlp::Sizes sizes{
      .inputs = is_encoded ? ColumnEncoder::inputs_for(batch.categories) : side_by_side(batch.inputs).size(1),
      .arrays = arrangement_of(batch.inputs),
      .has_classes = has_classes(batch)};
  for (const at::Tensor& target : targets_of(batch)) {
    std::vector<std::int64_t>& shape = sizes.outputs.emplace_back(target.sizes().vec());
    if (!shape.empty()) shape.erase(shape.begin());
    if (sizes.has_classes && !target.is_floating_point()) {
      const std::int64_t known = num_classes_.value_or(target.is_same(batch.target) ? batch.num_classes : 0);
      require(sees_all_classes || known > 0,
              "SupervisedModule: a target of integers stands for classes, and one batch doesn't tell how many there "
              "are. Set model.num_classes, or if they are amounts set model.loss to mse_loss.");
      std::erase(shape, 1);
      shape.insert(shape.begin(), known > 0 ? known : target.to(at::kLong).max().item<std::int64_t>() + 1);
      shape.front() = std::max<std::int64_t>(shape.front(), 2);
    }
    if (shape.empty()) shape = {1};
  }
  return sizes;
}

void Network::Survey::add(const Survey& other) {
  statistics.add(other.statistics);
  if (!other.sizes) return;
  Mlp::Sizes more = *other.sizes;
  if (!sizes) sizes = more;
  for (std::size_t i = 0; more.has_classes && i < std::min(more.outputs.size(), sizes->outputs.size()); ++i)
    more.outputs[i][0] = sizes->outputs[i][0] = std::max(more.outputs[i][0], sizes->outputs[i][0]);
  require(more.inputs == sizes->inputs && more.has_outputs_of(*sizes),
          "SupervisedModule: some samples have {} inputs and targets of the shapes {}, and others {} and {}. The "
          "network of model.mlp needs all alike.",
          sizes->inputs, sizes->outputs, more.inputs, more.outputs);
}

// The sums go rank by rank, so that virtual ranks give the same bits on any number of processes.
Network::Survey Network::survey(const TrainingSample& sample, Context& context) const {
  std::vector<Survey> own;
  std::optional<Shapes> outputs;
  if (mlp_ != nullptr || !Features(context).offers(need::whole_model)) outputs.emplace();
  sample.for_each([&](const AnyBatch& any, const Step& step, std::int64_t own_rank) {
    const SupervisedBatch batch = without_padding(any.as<SupervisedBatch>(), step.padding);
    own.resize(own_rank + 1);
    if (samples_in(batch) == 0) return;
    if (!outputs) outputs = shapes_of_scores(batch, context.device());
    own.back().add(
        {statistics_of(batch, *outputs), mlp_ ? std::optional(sizes_for(batch, sample.is_whole)) : std::nullopt});
  });
  Survey all;
  for (const std::vector<Survey>& of_process : from_all(context.group(), "going over the training data", own)) {
    for (const Survey& of_rank : of_process) all.add(of_rank);
  }
  return all;
}

Mlp::Sizes Network::sizes_from(const SupervisedBatch& batch) const {
  for (const at::Tensor& target : targets_of(batch)) {
    require(target.dim() > 0 && target.size(0) == samples_in(batch),
            "SupervisedModule: there are {} samples, and a target has the shape {}. Give it a row for each.",
            samples_in(batch), target.sizes());
  }
  return sizes_for(batch, /*sees_all_classes=*/false);
}

bool Network::has_shapes() const {
  return (mlp_ == nullptr || mlp_->sizes()) && (!normalizes_ || !normalization_.is_empty());
}

void Network::take_shapes(const State& weights, Context& context) {
  if (mlp_) Features(context).check(Feature::Mlp);
  take_shapes(weights, weight_.defined() ? weight_.device() : context.device());
}

void Network::take_shapes(const State& weights, at::Device device) {
  const std::optional<Mlp::Sizes> sizes = mlp_ != nullptr ? Mlp::sizes_in(weights) : std::nullopt;
  // An exported network may since have been trained on other targets.
  if (sizes && mlp_->sizes() && !sizes->has_outputs_of(*mlp_->sizes())) normalization_.forget_targets();
  if (normalizes_ && weights.get_if<State::Dict>()) normalization_.take_shapes(weights, device);
  if (sizes) mlp_->resize(*sizes, cpu_generator());
}

void Network::adapt_to(const TrainingSample& sample, Context& context) {
  if (mlp_) Features(context).check(Feature::Mlp);
  learns_in_steps_ = normalizes_ && !sample.is_whole;
  const bool may_have_other_targets = sample.is_whole && context.ckpt_path().empty();
  if (has_shapes() && !may_have_other_targets) return;
  auto [statistics, sizes] = survey(sample, context);
  if (sizes && mlp_->sizes() && sizes->inputs == mlp_->sizes()->inputs && !sizes->has_outputs_of(*mlp_->sizes())) {
    inform("the targets need the outputs {}, and these weights have {}. The last layer starts afresh.", sizes->outputs,
           mlp_->sizes()->outputs);
    normalization_.forget_targets();
    mlp_->resize(*sizes);
  }
  if (sizes && !mlp_->sizes()) mlp_->resize(*sizes);
  // Weights keep the scalers that they were trained with, but for a target that was constant then.
  if (!normalization_.inputs().empty()) statistics.inputs.clear();
  for (const auto& [place, scaler] : normalization_.targets()) {
    std::vector<Moments>& found = statistics.targets[place];
    const std::vector<Moments> known = scaler->moments();
    found.resize(known.size());
    for (std::size_t channel = 0; channel < known.size(); ++channel) {
      if (known[channel].varies()) found[channel] = {};
    }
  }
  // The first batch will come again.
  for (auto* role : {&statistics.inputs, &statistics.targets}) {
    for (auto& [place, moments] : *role) {
      if (learns_in_steps_) std::ranges::fill(moments, Moments());
    }
  }
  normalization_.learn(statistics, context.device());
}

double Network::widening_by(const SupervisedBatch& batch) const {
  return learns_in_steps_ && samples_in(batch) > 0 ? normalization_.widening_by(statistics_of(batch)) : 1;
}

void Network::learn_from(const SupervisedBatch& batch, Context& context) {
  if (!learns_in_steps_) return;
  Normalization::Statistics all;
  const Normalization::Statistics own = samples_in(batch) > 0 ? statistics_of(batch) : all;
  for (const Normalization::Statistics& of_rank : from_all(context.group(), "normalizing a batch", own))
    all.add(of_rank);
  normalization_.learn(all, context.device());
}

}  // namespace fulgur::detail
