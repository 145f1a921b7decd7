#pragma once

#include <optional>

#include <ATen/core/Tensor.h>

#include <fulgur/device/modes.h>

#include "base/scope.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Turns autocast on this thread to `type`, or off, for as long as it lives.
class Autocast : NonCopyable {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> type);
  ~Autocast();

 private:
  at::DeviceType device_;
  bool was_enabled_;
  at::ScalarType earlier_type_;
};

/// From now on, no `PrecisionScope` narrows this tensor of a module.
void keep_wide(const at::Tensor& tensor);

/// Carries out a `Precision` for as long as it lives.
class PrecisionScope : NonCopyable {
 public:
  PrecisionScope(Precision precision, at::DeviceType device);
  ~PrecisionScope();

  /// What floating-point tensors are converted to, if anything.
  const std::optional<at::ScalarType>& floating_type() const { return dtype_; }

  /// What autocast gives suitable ops, if anything.
  const std::optional<at::ScalarType>& mixed_type() const { return mixed_; }

  /// For a step, and for the backward pass or optimizer that a step calls. Both are empty in a true mode.
  std::optional<Autocast> mixing() const {
    return mixed_ ? std::optional<Autocast>(std::in_place, device_, mixed_) : std::nullopt;
  }
  std::optional<Autocast> not_mixing() const {
    return mixed_ ? std::optional<Autocast>(std::in_place, device_, std::nullopt) : std::nullopt;
  }

  /// Autocast keeps its copies of the weights until this is called.
  void weights_changed() const;

  /// Both leave integer tensors alone.
  at::Tensor convert(const at::Tensor& tensor) const;
  void convert(torch::nn::Module& module) const;

 private:
  at::DeviceType device_;
  std::optional<at::ScalarType> dtype_;
  std::optional<at::ScalarType> mixed_;
  caffe2::TypeMeta earlier_default_;
};

}  // namespace fulgur::detail
