#include "supervised/class_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ATen.h>

#include <fulgur/config/from_value.h>

#include "base/messages.h"
#include "config/json.h"
#include "distributed/access.h"
#include "formats/unicode.h"
#include "supervised/placing.h"

namespace fulgur::detail {
namespace {

constexpr std::int64_t most_classes_to_count = 1 << 24;

double read_weight(const Value& value) {
  const double weight = read_number(value, "SupervisedModule: a weight in class_weights");
  require(std::isfinite(weight) && weight >= 0, "SupervisedModule: class_weights has {}. Give weights of 0 or more.",
          weight);
  return weight;
}

/// How often each class occurs in `target`.
std::vector<double> occurrences(const at::Tensor& target, OutputKind kind, std::int64_t ignore_index) {
  at::Tensor counts;
  if (kind != OutputKind::ClassScores) {
    const at::Tensor ones = target.to(at::kDouble);
    counts = at::stack({(1 - ones).nansum(), ones.nansum()});
  } else if (target.is_floating_point()) {
    require(
        target.dim() == 2,
        "SupervisedModule: balanced class_weights take classes as integers, or as one row of probabilities for each "
        "sample. Convert the target, or list the weights.");
    counts = target.to(at::kDouble).nansum(0);
  } else {
    const at::Tensor all = target.to(at::kLong);
    const at::Tensor labels = all.masked_select(all != ignore_index);
    require((labels >= 0).logical_and(labels < most_classes_to_count).all().item<bool>(),
            "SupervisedModule: the target has a class below 0, or beyond any model's. Number the classes from 0, and "
            "name one to leave out in model.ignore_index.");
    counts = labels.bincount().to(at::kDouble);
  }
  return {counts.const_data_ptr<double>(), counts.const_data_ptr<double>() + counts.numel()};
}

void add_counts(std::vector<double>& sum, const std::vector<double>& more) {
  sum.resize(std::max(sum.size(), more.size()));
  std::ranges::transform(more, sum, sum.begin(), std::plus());
}

}  // namespace

ClassWeights::ClassWeights(Value given, ClassNames names) : given_(std::move(given)), names_(std::move(names)) {
  if (const auto* list = given_.get_if<Value::List>()) {
    std::ranges::for_each(*list, read_weight);
  } else if (const auto* dict = given_.get_if<Value::Dict>()) {
    std::ranges::for_each(*dict, read_weight, &Value::Dict::value_type::second);
  } else {
    require(!is_set() || is_balanced(),
            "SupervisedModule: class_weights is {:.100}. Give balanced, a list such as [1, 5], or a dict such as "
            "{{fraud: 5}}.",
            to_json(given_));
  }
}

std::string ClassWeights::description() const {
  std::vector<std::string> weights;
  if (const auto* list = given_.get_if<Value::List>()) {
    for (const Value& weight : *list) weights.push_back(text("{}", read_weight(weight)));
  } else if (const auto* dict = given_.get_if<Value::Dict>()) {
    for (const auto& [name, weight] : *dict) weights.push_back(text("{:?}: {}", name, read_weight(weight)));
    std::ranges::sort(weights);
  }
  return is_balanced() ? "balanced" : join(weights);
}

void ClassWeights::count(const TrainingSample& sample, const Group& group, OutputKind kind, std::int64_t ignore_index) {
  require(sample.is_whole,
          "SupervisedModule: balanced class_weights need all of the training data beforehand, which a stream or a "
          "solver doesn't have. List the weights.");
  std::vector<double> own;
  sample.for_each([&](const AnyBatch& any, const Step& step, std::int64_t /*own_rank*/) {
    const at::Tensor target = without_padding(any.as<SupervisedBatch>(), step.padding).target;
    if (target.defined()) add_counts(own, occurrences(target.cpu(), kind, ignore_index));
  });
  std::vector<double> all;
  for (const std::vector<double>& of_process : from_all(group, "counting the classes", own))
    add_counts(all, of_process);
  set_counts(std::move(all));
}

void ClassWeights::set_counts(std::vector<double> counts) {
  counts_ = std::move(counts);
  weights_.reset();
}

// As in scikit-learn. A class without samples has no say in the others' weights.
std::vector<double> ClassWeights::balanced(std::size_t classes) const {
  require(!counts_.empty(),
          "SupervisedModule: balanced class_weights come from the training data, and these weights have none with "
          "them. Name a checkpoint of the fit in ckpt_path, or list the weights.");
  const auto present = static_cast<double>(counts_.size()) - static_cast<double>(std::ranges::count(counts_, 0.0));
  const double even_share = std::accumulate(counts_.begin(), counts_.end(), 0.0) / present;
  std::vector<double> weights(classes, 1);
  for (std::size_t i = 0; i < std::min(classes, counts_.size()); ++i) {
    if (counts_[i] > 0) weights[i] = even_share / counts_[i];
  }
  return weights;
}

std::vector<double> ClassWeights::by_name(std::size_t classes) const {
  std::vector<std::string> names = names_();
  while (names.size() < classes) names.push_back(std::to_string(names.size()));
  names.resize(classes);
  std::vector<double> weights(classes, 1);
  for (const auto& [name, weight] : *given_.get_if<Value::Dict>()) {
    const auto found = std::ranges::find(names, composed(name), composed);
    if (found == names.end())
      fail("SupervisedModule: class_weights has {:?}, and the classes are {}. Name one of those.{}", name,
           some_of(names, 20), did_you_mean(name, names));
    weights[found - names.begin()] = read_weight(weight);
  }
  return weights;
}

const at::Tensor& ClassWeights::for_classes(std::int64_t classes, const at::Tensor& beside) {
  if (weights_.defined() && weights_.size(0) == classes && weights_.device() == beside.device() &&
      weights_.dtype() == beside.dtype())
    return weights_;
  std::vector<double> weights;
  if (const auto* list = given_.get_if<Value::List>()) {
    require(std::ssize(*list) == classes,
            "SupervisedModule: class_weights has {} weights, and the model tells {} classes apart. Give one for each.",
            list->size(), classes);
    std::ranges::transform(*list, std::back_inserter(weights), read_weight);
  } else {
    weights = is_balanced() ? balanced(classes) : by_name(classes);
  }
  require(std::ranges::max(weights) > 0, "SupervisedModule: all class_weights are 0. Give a class more than that.");
  const c10::InferenceMode for_training_too(false);
  return weights_ = at::tensor(weights, at::kDouble).to(beside.scalar_type()).to(beside.device());
}

}  // namespace fulgur::detail
