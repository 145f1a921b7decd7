#include "models/mlp.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <ATen/ATen.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr const char* shapes_key = "shapes";
enum Role : std::int64_t { Amounts, Classes, Array };
/// A role, and the dimensions of an array of the C interface but for the first.
constexpr std::int64_t described_columns = 7;

struct Activation {
  std::string_view layer;
  at::Tensor (*apply)(const at::Tensor&);
};

const Activation& find_activation(const std::string& name) {
  static const std::map<std::string, Activation> all{
      {"gelu", {"GELU", [](const at::Tensor& x) { return at::gelu(x); }}},
      {"relu", {"ReLU", at::relu}},
      {"silu", {"SiLU", at::silu}},
      {"tanh", {"Tanh", at::tanh}}};
  const auto found = all.find(lowercase(name));
  require(found != all.end(), "SupervisedModule: there is no activation {:?}. Choose gelu, relu, silu or tanh.", name);
  return found->second;
}

/// On the CPU and in 32 bits, so that a seed gives the same network everywhere.
void draw(const at::Tensor& parameter, at::IntArrayRef sizes, std::int64_t fan_in,
          const std::optional<at::Generator>& generator) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  parameter.mutable_grad().reset();
  parameter.set_data(at::empty(sizes, at::kFloat).uniform_(-bound, bound, generator).to(parameter.options()));
}

}  // namespace

Mlp::Mlp(LayerTree& tree, std::vector<std::int64_t> hidden, const std::string& activation)
    : hidden_(std::move(hidden)), activation_(lowercase(activation)), activate_(find_activation(activation).apply) {
  require(std::ranges::all_of(hidden_, [](std::int64_t width) { return width > 0; }),
          "SupervisedModule: mlp is {}. Give each hidden layer a width of 1 or more, as in [32, 32].", hidden_);
  input_names = {"input"};
  converts_inputs = true;
  for (std::size_t i = 0; i <= hidden_.size(); ++i) {
    torch::nn::Module& layer = tree.add_layer(std::to_string(2 * i), "Linear");
    layers_.push_back(
        {layer.register_parameter("weight", at::empty({0, 0})), layer.register_parameter("bias", at::empty({0}))});
    if (i < hidden_.size()) tree.add_layer(std::to_string(2 * i + 1), std::string(find_activation(activation).layer));
  }
  shapes_ = tree.root().register_buffer(shapes_key, at::zeros({0, described_columns}, at::kLong));
}

void Mlp::resize(Sizes sizes, const std::optional<at::Generator>& generator) {
  const c10::InferenceMode ordinary_tensors(false);
  const at::NoGradGuard no_grad;
  const at::Tensor described =
      at::zeros({std::ssize(sizes.outputs) + std::ssize(sizes.arrays), described_columns}, at::kLong);
  auto* row = described.data_ptr<std::int64_t>();
  const auto describe = [&](Role role, const std::vector<std::int64_t>& shape) {
    require(std::ssize(shape) < described_columns,
            "SupervisedModule: an array has {} dimensions, and model.mlp takes up to {}. Flatten it.", shape.size() + 1,
            described_columns);
    *row = role;
    std::ranges::copy(shape, std::exchange(row, row + described_columns) + 1);
  };
  std::vector<std::int64_t> widths = hidden_;
  widths.push_back(0);
  for (const std::vector<std::int64_t>& shape : sizes.outputs) {
    describe(sizes.has_classes ? Classes : Amounts, shape);
    widths.back() += c10::multiply_integers(shape);
  }
  for (const std::vector<std::int64_t>& shape : sizes.arrays) describe(Array, shape);
  shapes_.set_data(described.to(shapes_.device()));

  std::int64_t fan_in = sizes.inputs;
  for (std::size_t i = 0; i < layers_.size(); fan_in = widths[i++]) {
    if (layers_[i].weight.sizes() == at::IntArrayRef{widths[i], fan_in}) continue;
    draw(layers_[i].weight, {widths[i], fan_in}, fan_in, generator);
    draw(layers_[i].bias, {widths[i]}, fan_in, generator);
  }
  sizes_ = std::move(sizes);
}

std::optional<Mlp::Sizes> Mlp::sizes_in(const State& weights) {
  const auto matrix = [&](std::string_view key) {
    const at::Tensor* found = weights.find(key) ? weights.at(key).get_if<at::Tensor>() : nullptr;
    return found != nullptr && found->dim() == 2 && found->numel() > 0 ? *found : at::Tensor();
  };
  const at::Tensor first = matrix("0.weight");
  const at::Tensor described = matrix(shapes_key);
  if (!first.defined() || !described.defined()) return std::nullopt;
  Sizes sizes{.inputs = first.size(1)};
  for (const at::Tensor& row : described.cpu().to(at::kLong).contiguous().unbind()) {
    const std::span numbers(row.const_data_ptr<std::int64_t>(), row.numel());
    sizes.has_classes = sizes.has_classes || numbers.front() == Classes;
    auto& shapes = numbers.front() == Array ? sizes.arrays : sizes.outputs;
    std::ranges::copy_if(numbers.subspan(1), std::back_inserter(shapes.emplace_back()),
                         [](std::int64_t size) { return size > 0; });
  }
  return sizes;
}

ModelOutputs Mlp::run(const std::vector<at::Tensor>& inputs) {
  require(
      sizes_.has_value(),
      "SupervisedModule: the network of model.mlp has not been trained, and so has no sizes yet. Train it first, or "
      "name a run in ckpt_path.");
  const at::Tensor& input = inputs.front();
  require(input.defined() && input.dim() == 2 && input.size(1) == sizes_->inputs,
          "SupervisedModule: the network takes {} numbers for each sample, and gets the shape {}. Give it inputs like "
          "those that it was trained on.",
          sizes_->inputs, input.defined() ? input.sizes() : at::IntArrayRef());
  at::Tensor x = input.to(layers_.front().weight.scalar_type());
  for (const Layer& layer : layers_) {
    x = at::linear(x, layer.weight, layer.bias);
    if (&layer != &layers_.back()) x = activate_(x);
  }
  ModelOutputs outputs;
  for (std::int64_t start = 0; const std::vector<std::int64_t>& shape : sizes_->outputs) {
    const std::int64_t width = c10::multiply_integers(shape);
    at::DimVector sizes{x.size(0)};
    sizes.append(shape.begin(), shape.end());
    const at::Tensor part = width == x.size(1) ? x : x.narrow(1, start, width);
    outputs.insert(std::to_string(outputs.size()), part.sizes() == at::IntArrayRef(sizes) ? part : part.reshape(sizes));
    start += width;
  }
  return outputs;
}

}  // namespace fulgur::detail
