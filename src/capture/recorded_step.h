#pragma once

#include "capture/executor.h"
#include "capture/recorder.h"
#include "device/random_state.h"
#include "libtorch/autograd.h"

namespace fulgur::detail {

/// What `training_step` returns.
struct StepResult {
  at::Tensor loss{};
  /// At most one of the two is set.
  std::optional<double> weight{};
  at::Tensor weight_tensor{};
};

/// A step that runs for real, from its forward pass to the end of its backward pass, with a recorder on it.
///
/// The recorded backward pass begins with the gradient of the step's loss, and ends where the gradients reach their
/// leaves. So scaling the loss, the leaves' hooks and accumulating are no part of it.
class RecordedStep {
 public:
  RecordedStep(std::span<const at::Tensor> batch, at::Device device) : device_(device), recorder_(batch) {}

  StepResult forward(c10::function_ref<StepResult()> step);
  /// `pass` goes back from what `forward` has returned.
  void backward(c10::function_ref<void()> pass);
  /// In place of that. Returns whether there was a whole forward pass.
  bool end_without_backward();
  /// After that: gives what the forward pass has written to, and the generators, their earlier state back.
  void undo();
  /// Whether it has had all the passes that it needs.
  bool is_complete() const { return is_complete_; }
  Recorder& recorder() { return recorder_; }

  /// Runs `ops` as this step was run, and changes nothing. If a result is another, says which.
  std::optional<std::string> rehearse(Executor& executor);

 private:
  void finish();
  at::Tensor take_seed(const at::Tensor& gradient);
  bool wants_op_of_backward();

  at::Device device_;
  Recorder recorder_;
  /// At the start and the end of each phase.
  std::vector<RandomState> random_states_;
  /// A copy of the loss. Its node is where the recorded backward pass begins.
  at::Tensor boundary_;
  std::optional<BackwardGraph> graph_;
  bool is_in_backward_ = false;
  bool has_seed_ = false;
  bool is_complete_ = false;
  /// The hook on `boundary_` may outlive this.
  std::shared_ptr<RecordedStep*> self_ = std::make_shared<RecordedStep*>(this);
};

}  // namespace fulgur::detail
