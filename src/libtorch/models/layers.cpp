#include "libtorch/models/layers.h"

#include <fmt/ranges.h>

#include "base/messages.h"

namespace fulgur::detail {

std::string layer_type(const torch::nn::Module& module) {
  if (dynamic_cast<const LoadedLayer*>(&module) != nullptr) return module.name();
  std::string name = short_type_name(typeid(module));
  if (name.ends_with("Impl")) name.erase(name.size() - 4);
  return name;
}

bool has_only_eval_layers(const torch::nn::Module& module) {
  bool has_some = false;
  for (const auto& one : module.modules(/*include_self=*/false)) {
    const auto* layer = dynamic_cast<const LoadedLayer*>(one.get());
    if (layer == nullptr || !layer->is_of_eval_file()) continue;
    if (layer->is_training()) return false;
    has_some = true;
  }
  return has_some;
}

void switch_on_eval_layers(torch::nn::Module& module) {
  std::vector<std::pair<torch::nn::Module*, bool>> modes;
  for (const auto& one : module.modules(/*include_self=*/false)) {
    const auto* layer = dynamic_cast<const LoadedLayer*>(one.get());
    if (layer) modes.emplace_back(one.get(), layer->has_mode_of_file() || layer->is_training());
  }
  // train() sets a whole subtree, and parents come before their children.
  for (const auto& [layer, is_on] : modes) layer->train(is_on);
}

std::pair<std::string, std::string> split_last(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos) return {"", name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

std::string dotted(const std::string& left, const std::string& right) {
  return left.empty() ? right : text("{}.{}", left, right);
}

torch::nn::Module* LayerTree::find(const std::string& name) const {
  const auto found = layers_.find(name);
  return found == layers_.end() ? nullptr : found->second;
}

torch::nn::Module& LayerTree::add_layer(const std::string& name, const std::string& type) {
  if (torch::nn::Module* known = find(name)) return *known;
  const auto [parent, own_name] = split_last(name);
  return *(layers_[name] = add_layer(parent).register_module(own_name, std::make_shared<LoadedLayer>(type)).get());
}

at::Tensor LayerTree::add_weight(const std::string& name, Role role, at::IntArrayRef sizes,
                                 const std::function<at::Tensor()>& read) {
  const auto known = weights_.find(name);
  require(!is_closed_ || (known != weights_.end() && known->second.sizes() == sizes),
          "it has a weight {:?} of shape {}, and the first file doesn't. Export both from one model.", name, sizes);
  if (known != weights_.end()) return known->second;
  const auto [owner, own_name] = split_last(name);
  torch::nn::Module& layer = add_layer(owner);
  return weights_[name] = role == Role::Buffer ? layer.register_buffer(own_name, read())
                                               : layer.register_parameter(own_name, read(), role == Role::Parameter);
}

std::shared_ptr<at::Tensor> LayerTree::add_constant(const std::string& name, const std::function<at::Tensor()>& read) {
  std::shared_ptr<at::Tensor>& constant = constants_[name];
  if (!constant) constant = std::make_shared<at::Tensor>(read());
  return constant;
}

}  // namespace fulgur::detail
