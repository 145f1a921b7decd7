#pragma once

#include <fulgur/core/data_module.h>
#include <fulgur/core/module_base.h>

#include "base/scope.h"
#include "device/device_scalar.h"

namespace fulgur::detail {

/// Where `ModuleBase::manual_backward` goes.
class ManualBackward {
 public:
  virtual void manual_backward(const at::Tensor& loss, const BackwardOptions& options) = 0;

 protected:
  ~ManualBackward() = default;
};

/// The side of modules and data modules that is turned to the loops, with the type of the batch erased.
struct ModuleAccess {
  static ScopedValue<Context*> attach(Participant& participant, Context& context) {
    return {participant.context_.pointer, &context};
  }

  static ScopedValue<ManualBackward*> attach_backward(ModuleBase& module, ManualBackward& backward) {
    return {module.manual_backward_.pointer, &backward};
  }

  static const std::vector<Dependency>& dependencies(const Participant& participant) {
    return participant.dependencies_;
  }

  static torch::nn::Module& network(ModuleBase& module) { return module.erased_network(); }
  /// Null for most.
  static DataShaped* data_shaped(ModuleBase& module) { return module.data_shaped(); }
  static std::int64_t metrics_before(const ModuleBase& module) { return module.metrics_before_; }
  static Sources sources(DataModuleBase& data, Stage stage) { return data.erased_sources(stage); }

  static void before_transfer(ModuleBase& module, const AnyBatch& batch, const Step& step) {
    module.erased_before_transfer(batch, step);
  }

  static void after_transfer(ModuleBase& module, const AnyBatch& batch, const Step& step) {
    module.erased_after_transfer(batch, step);
  }

  static Loss train_on(ModuleBase& module, const AnyBatch& batch, const Step& step) {
    return module.erased_train_on(batch, step);
  }

  static AnyBatch evaluate_on(ModuleBase& module, Stage stage, const AnyBatch& batch, const Step& step) {
    return module.erased_evaluate_on(stage, batch, step);
  }

  static const at::Tensor& weight_tensor_of(const Loss& loss) { return loss.weight_tensor_; }
  /// `Loss::weight` without the wait.
  static std::optional<DeviceScalar> weight_of(const Loss& loss) {
    if (loss.weight_tensor_.defined()) return DeviceScalar::of(loss.weight_tensor_);
    return loss.weight_;
  }
};

}  // namespace fulgur::detail
