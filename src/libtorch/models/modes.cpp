#include "libtorch/models/modes.h"

#include <algorithm>
#include <array>

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "libtorch/batch_norm.h"

namespace fulgur::detail {
namespace {

/// What PyTorch calls in place of a layer's usual ops when that is in eval mode.
constexpr std::array<std::string_view, 4> only_for_evaluation{
    "aten::_batch_norm_no_update", "aten::_native_batch_norm_legit_no_training", "aten::_native_multi_head_attention",
    "aten::_transformer_encoder_layer_fwd"};

bool draws_random_numbers(const c10::FunctionSchema& op) {
  const auto handle = c10::Dispatcher::singleton().findSchema(op.operator_name());
  const auto has_mode = [&](const c10::Argument& one) { return mode_argument(op, one) != ModeArgument::None; };
  return handle && handle->hasTag(at::Tag::nondeterministic_seeded) && std::ranges::none_of(op.arguments(), has_mode);
}

std::string first_few(const std::set<std::string>& things) {
  return some_of(std::vector(things.begin(), things.end()), 3, "; ");
}

}  // namespace

ModeArgument mode_argument(const c10::FunctionSchema& op, const c10::Argument& argument) {
  const std::string& name = argument.name();
  if (name == "dropout_p") return ModeArgument::Rate;
  if (name != "train" && name != "training" && name != "use_input_stats") return ModeArgument::None;
  return op.name().find("_norm") == std::string::npos ? ModeArgument::Flag : ModeArgument::NormFlag;
}

bool returns_view(const c10::FunctionSchema& op) {
  return !op.returns().empty() && op.returns().front().alias_info() != nullptr && !op.arguments().empty() &&
         op.arguments().front().alias_info() != nullptr;
}

void check_batch_statistics(const at::Tensor& input, const std::string& layer) {
  // A norm that is synchronized has the values of the other ranks too.
  require(BatchNormOverride::is_active() || input.dim() < 2 || input.numel() != input.size(1),
          "LoadedModel: the batch norm {:?} gets the shape {} in training, and needs more than one value for each "
          "channel. Use larger batches, or leave out a short last one with drop_last.",
          layer, input.sizes());
}

const Modes::Switch& Modes::add_switch(torch::nn::Module& layer, bool in_file) {
  return switches_.emplace_back(Switch{&layer, in_file});
}

void Modes::add_op(const c10::FunctionSchema& op, const std::string& layer) {
  const auto place = [&] { return layer.empty() ? op.name() : text("{} in {:?}", op.name(), layer); };
  if (std::ranges::count(only_for_evaluation, op.name()) > 0) evaluation_ops_.insert(place());
  if (op.name() == "aten::_batch_norm_with_update" || op.name() == "aten::_batch_norm_with_update_functional" ||
      draws_random_numbers(op))
    training_ops_.insert(place());
}

bool Modes::is_of_evaluation() const {
  return !is_trained_ && (asks_for_mode_ || !switches_.empty()) && std::ranges::none_of(switches_, &Switch::in_file);
}

void Modes::connect(torch::nn::Module& root, bool trains_all) {
  std::set<const torch::nn::Module*> trained;
  for (const Switch& one : switches_) {
    if (one.in_file) trained.insert(one.layer);
  }
  const bool is_all_off = is_of_evaluation();
  for (Switch& one : switches_) {
    // Otherwise, an argument that is off while the model trains is off in Python's code.
    const bool is_frozen =
        !is_all_off && !trained.contains(one.layer) && one.layer != &root && one.layer->children().empty();
    if (one.in_file || is_all_off || is_frozen) one.modes = this;
    if (is_frozen) one.layer->eval();
  }
  trains_all_ = trains_all;
  // A file in which nothing depends on the mode may have any.
  if (trains_all || (!is_trained_ && switches_.empty() && !asks_for_mode_)) return root.train();
  if (!is_all_off) return;
  waiting_root_ = &root;
  for (const auto& layer : root.modules(/*include_self=*/false)) layer->eval();
  for (const auto& layer : root.modules(/*include_self=*/false))
    dynamic_cast<LoadedLayer&>(*layer).mark_as_of_eval_file();
}

bool Modes::is_training(const torch::nn::Module& layer) const {
  if (&layer != waiting_root_ || !layer.is_training()) return layer.is_training();
  const auto layers = layer.children();
  return !layers.empty() && std::ranges::all_of(layers, [](const auto& one) { return one->is_training(); });
}

std::optional<std::string> Modes::missing_in_training() const {
  if (!evaluation_ops_.empty())
    return text("was exported in eval mode, and these ops can't leave it: {}.", first_few(evaluation_ops_));
  if (!trains_all_ || !is_of_evaluation() || asks_for_mode_) return std::nullopt;
  return "was exported in eval mode, and lacks whatever else the model does only in training, such as the dropout "
         "within attention.";
}

std::optional<std::string> Modes::fixed_in_evaluation() const {
  std::set<std::string> effects;
  for (const std::string& op : training_ops_) effects.insert(text("it calls {}", op));
  for (const std::string& buffer : writes_) effects.insert(text("it changes {:?}", buffer));
  if (effects.empty()) return std::nullopt;
  return text("does this in eval mode just as in training: {}.", first_few(effects));
}

bool Modes::updates_statistics() const {
  return std::ranges::any_of(switches_, [](const Switch& one) {
    return one.in_file && one.layer->named_buffers(/*recurse=*/false).contains(batch_counter);
  });
}

}  // namespace fulgur::detail
