#include "kernels/tuned_kernels.h"

#include <mutex>

#include "base/text.h"
#include "kernels/instruction_set.h"
#include "kernels/matmul.h"
#include "kernels/product.h"

namespace fulgur::detail {

OverrideScope use_kernels(bool tuned) {
  static std::once_flag added;
  if (tuned) {
    std::call_once(added, [] {
      if (!instruction_set()) return;
      if (onednn()) add_matmul_kernels();  // First, since it throws if the plugin doesn't load.
      instruction_set()->add_kernels();
    });
  }
  return OverrideScope(tuned);
}

std::string describe_kernels(bool tuned) {
  if (!tuned || !instruction_set()) return "libtorch";
  return text("tuned for {}, {}", instruction_set()->name, onednn() ? "on " + onednn()->describe() : "without oneDNN");
}

}  // namespace fulgur::detail
