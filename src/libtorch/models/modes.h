#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>

#include <ATen/core/function_schema.h>

#include "libtorch/models/layers.h"

namespace fulgur::detail {

/// The buffer in which a batch norm counts its training batches.
inline constexpr const char* batch_counter = "num_batches_tracked";

enum class ModeArgument {
  None,
  /// True in training, as dropout's `train` is.
  Flag,
  /// The same for a norm, unless that keeps no running statistics.
  NormFlag,
  /// Zero in evaluation, as attention's `dropout_p` is.
  Rate,
};

ModeArgument mode_argument(const c10::FunctionSchema& op, const c10::Argument& argument);

/// Whether the result of `op` shares its memory with the first argument, so that writing to it changes that too.
bool returns_view(const c10::FunctionSchema& op);

/// Throws if a batch norm that trains has one value for each channel, whose variance would be NaN. Python checks that
/// before it calls the op, so the file has lost the check.
void check_batch_statistics(const at::Tensor& input, const std::string& layer);

/// An exported or traced file has the mode of its export written into its ops. This finds out which of those arguments
/// stood for a layer's `self.training`, and what else the file has fixed.
class Modes {
 public:
  /// One argument that has to do with the mode.
  struct Switch {
    bool is_on() const { return modes ? modes->is_training(*layer) : in_file; }

    torch::nn::Module* layer;
    bool in_file;
    /// Set if it follows its layer.
    const Modes* modes = nullptr;
  };

  /// It stays valid while this lives.
  const Switch& add_switch(torch::nn::Module& layer, bool in_file);
  /// Call it for each op of the file.
  void add_op(const c10::FunctionSchema& op, const std::string& layer);
  /// Call it for each buffer that the file writes to, other than a norm's.
  void add_write(const std::string& buffer) { writes_.insert(buffer); }
  const std::set<std::string>& writes() const { return writes_; }
  /// Call it if the file says that the model was in training mode. Otherwise that is judged by the switches.
  void set_trained() { is_trained_ = true; }

  /// Call it if the file's code reads `self.training` itself.
  void set_asks_for_mode() { asks_for_mode_ = true; }

  /// Lets the switches follow their layers, and gives the layers the modes that they had at the export, unless all are
  /// to train. Without this call, all run as in the file.
  void connect(torch::nn::Module& root, bool trains_all);
  /// A model is in training mode while it is trained, even if its file is not. Its own code then trains only once all
  /// of its layers do.
  bool is_training(const torch::nn::Module& layer) const;

  /// The ends of sentences about what `train()` won't bring back, and about what `eval()` won't stop.
  std::optional<std::string> missing_in_training() const;
  std::optional<std::string> fixed_in_evaluation() const;
  /// Whether a batch norm is in training mode in the file.
  bool updates_statistics() const;

 private:
  bool is_of_evaluation() const;

  std::deque<Switch> switches_;
  std::set<std::string> evaluation_ops_;
  std::set<std::string> training_ops_;
  std::set<std::string> writes_;
  bool is_trained_ = false;
  bool asks_for_mode_ = false;
  bool trains_all_ = false;
  /// The root, if its own code waits for its layers.
  const torch::nn::Module* waiting_root_ = nullptr;
};

}  // namespace fulgur::detail
