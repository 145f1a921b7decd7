#include "supervised/predicted_columns.h"

#include <algorithm>
#include <iterator>
#include <span>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "data/batch_ops.h"
#include "supervised/network.h"

namespace fulgur::detail {
namespace {

/// On the CPU, and in a type that every format has.
at::Tensor storable(const at::Tensor& output) {
  require(!output.is_complex(), "PredictionFile: an output is complex. Return its real and imaginary parts.");
  const at::Tensor values = output.detach().cpu();
  return values.is_floating_point() && values.element_size() < 4 ? values.to(at::kFloat) : values;
}

std::int64_t values_per_sample(const at::Tensor& rows) {
  return rows.numel() / std::max<std::int64_t>(rows.size(0), 1);
}

/// A table has the same number of rows in all columns, and an archive has each name once.
ResultBatch checked_columns(ResultBatch columns) {
  require(!columns.empty(), "PredictionFile: no output has a row for each sample. Let the model return its scores.");
  const auto rows_of = [](const ResultColumn& one) {
    return one.values.defined() ? one.values.size(0) : std::ssize(one.texts);
  };
  for (auto column = columns.begin(); column != columns.end(); ++column) {
    require(rows_of(*column) == rows_of(columns.front()),
            "PredictionFile: {:?} has {} rows in a batch, and {:?} has {}. Give each a row for every sample.",
            columns.front().name, rows_of(columns.front()), column->name, rows_of(*column));
    const std::string name = column->name;
    for (int number = 1; std::ranges::count(columns.begin(), column, column->name, &ResultColumn::name) > 0; ++number)
      column->name = text("{}_{}", name, number);
  }
  return columns;
}

/// Makes the columns for one output of a model, which predicts the `targets`.
class TargetColumns {
 public:
  TargetColumns(std::vector<std::string> targets, const std::vector<std::string>& classes)
      : targets_(std::move(targets)), classes_(classes) {}

  ResultBatch of_amounts(const at::Tensor& amounts) const { return {predicted(amounts)}; }

  /// `probabilities` has the classes in `dim`.
  ResultBatch of_classes(const at::Tensor& probabilities, std::int64_t dim) const {
    const at::Tensor chosen = probabilities.argmax(dim).masked_fill(probabilities.isnan().any(dim), no_class);
    std::vector<std::string> labels(probabilities.size(dim));
    for (std::int64_t i = 0; i < probabilities.size(dim); ++i) labels[i] = label_of(i);
    return {labelled(chosen), with_headers(probabilities, labels)};
  }

  /// Each value is the probability of a 1, or of the second of two classes.
  ResultBatch of_yes_or_no(const at::Tensor& probabilities) const {
    const at::Tensor chosen = (probabilities > 0.5).to(at::kLong).masked_fill(probabilities.isnan(), no_class);
    const bool is_single = values_per_sample(probabilities) == 1;
    return {labelled(chosen), with_headers(probabilities, is_single ? std::vector{label_of(1)} : targets_)};
  }

 private:
  /// For a sample whose scores are NaN. Among names, that is an empty one.
  static constexpr std::int64_t no_class = -100;

  std::string label_of(std::int64_t number) const {
    if (number == no_class) return "";
    return number < std::ssize(classes_) ? classes_[number] : std::to_string(number);
  }

  ResultColumn predicted(const at::Tensor& rows) const {
    return {.name = targets_.size() == 1 ? targets_.front() : "prediction", .headers = targets_, .values = rows};
  }

  ResultColumn labelled(const at::Tensor& chosen) const {
    ResultColumn column = predicted(chosen);
    if (classes_.empty() || chosen.dim() > 1) return column;
    for (const std::int64_t number : std::span(chosen.const_data_ptr<std::int64_t>(), chosen.numel()))
      column.texts.push_back(label_of(number));
    column.values.reset();
    return column;
  }

  static ResultColumn with_headers(const at::Tensor& probabilities, std::vector<std::string> labels) {
    for (std::string& label : labels) label.insert(0, "probability_");
    return {.name = "probabilities", .headers = std::move(labels), .values = probabilities};
  }

  std::vector<std::string> targets_;
  const std::vector<std::string>& classes_;
};

/// In training, the target has shown which of two dimensions it is. Here there is none.
std::int64_t dim_of_classes(const SupervisedModule& module, const at::Tensor& scores, std::int64_t classes) {
  const Value* given = module.hparams().find("class_dim");
  if (given && given->get_if<std::int64_t>()) return *given->get_if<std::int64_t>();
  if (scores.dim() == 2 || Network::of(module).mlp() != nullptr) return 1;
  if (Network::of(module).loss() == nullptr) return -1;
  const auto may_be = [&](std::int64_t dim) {
    return classes > 0 ? scores.size(dim) == classes : scores.size(dim) > 1;
  };
  require(may_be(1) != may_be(-1),
          "PredictionFile: the model's output has the shape {}, so its classes could be the second dimension or the "
          "last. Set model.class_dim to 1, or to -1 for [batch, time, vocabulary].",
          scores.sizes());
  return may_be(1) ? 1 : -1;
}

/// Null if nothing tells. A model that has its own loss scores classes if it was trained on some.
const NamedLoss* loss_that_tells(const Network& network, const ModelOutputs& outputs,
                                 const FileDataModule::OutputNames& names) {
  if (network.loss() != nullptr) return network.loss();
  const auto& scores = outputs[scored_outputs(outputs, 1).front()];
  const std::int64_t width = scores->dim() > 1 ? scores->size(-1) : 0;
  const bool are_classes = names.classes.empty()
                               ? names.has_integer_target && (scores.key() == "logits" || outputs.size() == 1)
                               : width == std::ssize(names.classes);
  return width > 1 && are_classes ? &find_loss("cross_entropy") : nullptr;
}

ResultBatch columns_for(const SupervisedModule& module, const NamedLoss& loss, const at::Tensor& scores,
                        std::vector<std::string> targets, const std::vector<std::string>& classes) {
  const TargetColumns columns(std::move(targets), classes);
  if (loss.kind == OutputKind::ClassScores) {
    require(scores.dim() > 1,
            "PredictionFile: the model returns one number for a sample, and no score for each class.");
    // Of the logarithms that nll_loss takes, this is the exponential.
    const std::int64_t dim = dim_of_classes(module, scores, std::ssize(classes));
    return columns.of_classes(scores.softmax(dim), dim);
  }
  const at::Tensor values = scores.dim() == 2 && scores.size(1) == 1 ? scores.squeeze(1) : scores;
  if (loss.kind == OutputKind::Values) return columns.of_amounts(loss.takes_logarithms ? values.exp() : values);
  return columns.of_yes_or_no(loss.kind == OutputKind::BinaryLogits ? values.sigmoid() : values);
}

ModelOutputs outputs_with_rows(const SupervisedPrediction& prediction, std::int64_t samples) {
  ModelOutputs outputs;
  for (std::size_t i = 0; i < prediction.outputs.size(); ++i) {
    const std::string name = i < prediction.output_names.size() ? prediction.output_names[i] : std::to_string(i);
    at::Tensor output = storable(prediction.outputs[i]);
    // A model's `squeeze()` takes the batch's dimension too from a batch of one.
    if (samples == 1 && (output.dim() == 0 ? prediction.outputs.size() == 1 : output.size(0) != 1))
      output = output.unsqueeze(0);
    if (name != "loss" && output.dim() > 0) outputs.insert(name, output);
  }
  require(!outputs.is_empty(), "PredictionFile: the model returns only its loss. Let it return its scores too.");
  return outputs;
}

}  // namespace

ResultBatch predicted_columns(const SupervisedModule& module, const SupervisedPrediction& prediction,
                              const FileDataModule::OutputNames& names, std::int64_t samples) {
  const ModelOutputs outputs = outputs_with_rows(prediction, samples);
  ResultBatch columns;
  if (!prediction.ids.empty()) columns.push_back({.name = names.id.empty() ? "id" : names.id, .texts = prediction.ids});
  const NamedLoss* loss = loss_that_tells(Network::of(module), outputs, names);
  if (loss == nullptr) {
    for (const auto& output : outputs) {
      const bool is_position = parse_number<int>(output.key()).has_value() || output.key().empty();
      columns.push_back({.name = is_position ? "output" : output.key(), .values = output.value()});
    }
    return checked_columns(std::move(columns));
  }
  // Several targets are the values of one output, or else have one each.
  const at::Tensor& first = outputs[scored_outputs(outputs, 1).front()].value();
  const bool have_one_each =
      names.targets.size() > 1 && outputs.size() >= names.targets.size() &&
      (loss->kind == OutputKind::ClassScores || values_per_sample(first) != std::ssize(names.targets));
  const std::vector<std::size_t> places = scored_outputs(outputs, have_one_each ? names.targets.size() : 1);
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::ranges::move(columns_for(module, *loss, outputs[places[i]].value(),
                                  have_one_each ? std::vector{names.targets[i]} : names.targets, names.classes),
                      std::back_inserter(columns));
  }
  return checked_columns(std::move(columns));
}

ResultBatch predicted_columns(const AnyBatch& prediction) {
  const auto other = first_non_column(prediction);
  require(!other, "PredictionFile: a prediction holds a {}. Return only tensors and vectors of strings.",
          other.value_or(""));
  ResultBatch columns;
  BatchAccess::walk(
      prediction,
      [&](const at::Tensor& tensor) {
        if (tensor.defined() && tensor.dim() > 0) columns.push_back({.name = "output", .values = storable(tensor)});
      },
      [&](const std::vector<std::string>& texts) {
        if (!texts.empty()) columns.push_back({.name = "text", .texts = texts});
      },
      [](const std::type_info&, std::span<const std::byte>) {});
  return checked_columns(std::move(columns));
}

}  // namespace fulgur::detail
