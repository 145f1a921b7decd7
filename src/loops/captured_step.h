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

 private:
  StepCapture::Position position() const;

  Run& run_;
  std::optional<StepCapture> capture_;
};

}  // namespace fulgur::detail
