#pragma once

#include <fulgur/core/callback.h>

namespace fulgur::detail {

/// What the option `log_gpu_memory` adds. It logs on logging steps, and at the end of an epoch, which may have had
/// none.
class GpuMemoryMonitor final : public Callback {
 public:
  explicit GpuMemoryMonitor(GpuMemory mode) : mode_(mode) {}

  void on_train_batch_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_validation_epoch_end(Context& context, const Event& event) override;
  void on_test_epoch_end(Context& context, const Event& event) override;

 private:
  Scalars readings(const Context& context);

  GpuMemory mode_;
  bool warned_ = false;
};

}  // namespace fulgur::detail
