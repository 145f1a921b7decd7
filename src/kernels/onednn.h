#pragma once

#include <string>

#include "base/plugin.h"
#include "kernels/matrices.h"

namespace fulgur::detail {

struct OnednnPlugin {
  static constexpr PluginInfo info{"onednn", "the tuned kernels", "oneDNN"};

  /// On the calling thread alone. False, with nothing done, if oneDNN has no fast kernel for it.
  bool (*multiply)(const Product& product);
  /// Whether it uses Intel's AMX, with which bfloat16 is many times as fast as float32.
  bool (*has_matrix_units)();
  /// The version, and the instructions that it uses.
  std::string (*describe)();
};

}  // namespace fulgur::detail
