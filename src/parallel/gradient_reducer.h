#pragma once

#include <c10/util/FunctionRef.h>

#include <fulgur/core/module_base.h>

#include "base/scope.h"
#include "device/device_scalar.h"
#include "distributed/replica.h"

namespace fulgur::detail {

/// The pieces of one batch's work in automatic optimization, which a `GradientReducer` puts in order.
class BatchWork {
 public:
  /// Drops the gradients if the batch is the first of its group.
  virtual void zero_grad() = 0;

  /// Runs `training_step` on the batch of the own rank at `index`.
  virtual Loss forward(std::int64_t index) = 0;

  /// Adds to the gradients, and the loss's weight to `weight`. Returns the loss as hooks see it.
  virtual at::Tensor backward(const Loss& loss, DeviceScalar& weight) = 0;

 protected:
  ~BatchWork() = default;
};

/// Makes the gradients of all ranks into one during a `fit`. By itself it serves a process that trains alone. The
/// methods are collective.
class GradientReducer : NonCopyable {
 public:
  virtual ~GradientReducer() = default;

  /// An optimizer has gained these. All ranks get the values of rank 0, and keep them alike from now on.
  virtual void add_parameters(const NamedTensors& /*added*/) {}
  /// An optimizer will step after this batch, even if this rank runs no backward pass.
  virtual void expect_step() {}

  /// Does `work` for all own ranks, and adds their losses' weights to `weight`. Returns the first one's loss.
  virtual at::Tensor accumulate(BatchWork& work, DeviceScalar& weight) {
    const Loss loss = work.forward(0);
    work.zero_grad();
    return work.backward(loss, weight);
  }

  /// What to multiply a loss of this weight by.
  virtual DeviceScalar factor_for(const DeviceScalar& weight) const { return weight; }

  /// Runs a backward pass. If `is_last`, no other follows before the gradients are used.
  virtual void backward(c10::function_ref<void()> pass, bool /*is_last*/) { pass(); }

  /// After this, the gradients and the weight are those of all ranks.
  virtual void finish() {}

  /// The loss for an optimizer that decides by it, as all ranks must alike.
  virtual at::Tensor common_loss(const at::Tensor& loss) { return loss; }

  /// Lets the ranks' requests take effect after a batch.
  virtual void agree() {}
};

}  // namespace fulgur::detail
