#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <torch/nn/module.h>
#include <torch/nn/options/batchnorm.h>

namespace fulgur::detail {

/// A submodule of a loaded model, whose `name()` is that of its class in Python. It has weights and a mode, and no
/// code.
class LoadedLayer final : public torch::nn::Module {
 public:
  using Module::Module;

  void train(bool on = true) override {
    has_mode_of_file_ = false;
    Module::train(on);
  }

  /// For the layers of a file in which all are in eval mode.
  void mark_as_of_eval_file() { is_of_eval_file_ = has_mode_of_file_ = true; }
  bool is_of_eval_file() const { return is_of_eval_file_; }
  /// Whether it is one of them, and no program has set its mode.
  bool has_mode_of_file() const { return has_mode_of_file_; }

  /// Set if it is a batch norm whose momentum can be changed.
  std::optional<torch::nn::BatchNormOptions> batch_norm;

 private:
  bool is_of_eval_file_ = false;
  bool has_mode_of_file_ = false;
};

/// Whether `module` has layers of a file in which all are in eval mode, and none of them has left it.
bool has_only_eval_layers(const torch::nn::Module& module);
/// Runs of checkpoint format 2 trained with such layers switched on, unless their program had set a mode.
void switch_on_eval_layers(torch::nn::Module& module);

/// Whether a buffer of this name is a batch norm's mean or variance.
inline bool is_running_statistic(std::string_view name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

/// The name of its class, in C++ or else in Python.
std::string layer_type(const torch::nn::Module& module);

/// Builds a loaded model's tree of layers. Names are Python's, with dots.
class LayerTree {
 public:
  enum class Role { Parameter, FrozenParameter, Buffer };

  explicit LayerTree(torch::nn::Module& root) : layers_{{"", &root}} {}

  torch::nn::Module& root() const { return *layers_.at(""); }
  /// Null if there is none.
  torch::nn::Module* find(const std::string& name) const;
  /// Adds a layer and its parents, unless they are there.
  torch::nn::Module& add_layer(const std::string& name, const std::string& type = "Module");

  /// Registers what `read` gives, and returns it.
  at::Tensor add_weight(const std::string& name, Role role, at::IntArrayRef sizes,
                        const std::function<at::Tensor()>& read);
  /// The one place for a tensor of the model that is not in its `state_dict`.
  std::shared_ptr<at::Tensor> add_constant(const std::string& name, const std::function<at::Tensor()>& read);

  /// From now on, the weights are those of a second file of the same model. They must be there already, and are not
  /// read.
  void close() { is_closed_ = true; }
  bool is_closed() const { return is_closed_; }

 private:
  std::map<std::string, torch::nn::Module*> layers_;
  std::map<std::string, at::Tensor> weights_;
  std::map<std::string, std::shared_ptr<at::Tensor>> constants_;
  bool is_closed_ = false;
};

/// "a.b" and "c" for "a.b.c".
std::pair<std::string, std::string> split_last(const std::string& name);
/// The inverse.
std::string dotted(const std::string& left, const std::string& right);

}  // namespace fulgur::detail
