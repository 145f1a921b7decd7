#pragma once

#include <cstdint>
#include <vector>

#include <fulgur/state/state.h>

namespace fulgur::detail {

/// Keeps half-precision gradients from vanishing: the loss is multiplied by as large a power of two as doesn't
/// overflow.
class GradientScaler {
 public:
  double scale() const { return scale_; }

  /// Multiplies the gradients by `factor`, and moves the scale on. Returns whether all were finite.
  bool unscale(const std::vector<at::Tensor>& parameters, double factor);

  /// That of PyTorch's GradScaler, whose defaults these are.
  State state_dict() const;
  void load_state_dict(const State& state);

 private:
  double scale_ = 65536;
  std::int64_t good_steps_ = 0;
};

}  // namespace fulgur::detail
