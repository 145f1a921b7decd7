#pragma once

#include "capture/step_capture.h"
#include "loops/run.h"

namespace fulgur::detail {

/// The training step of a run, which the option `capture` may have replayed.
class CapturedStep {
 public:
  explicit CapturedStep(Run& run);

  /// For the batch that is shown.
  Loss forward();
  /// `pass` goes back from that loss.
  void backward(c10::function_ref<void()> pass) { capture_ ? capture_->backward(pass) : pass(); }
  void release_memory();
  /// Comes before anything keeps or judges the weights. Throws if the latest replays may have been wrong.
  void confirm();
  /// For batches whose memory is gone after the step.
  void borrow_batches() { borrows_batches_ = true; }

 private:
  StepCapture::Position position() const;
  StepResult run_step();

  Run& run_;
  std::optional<StepCapture> capture_;
  /// What the latest step was about, if that was a replay.
  AnyBatch replayed_batch_;
  Step replayed_step_;
  bool borrows_batches_ = false;
};

}  // namespace fulgur::detail
