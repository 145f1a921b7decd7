#pragma once

#include <memory>
#include <string_view>

#include <fulgur/device/accelerator.h>

namespace fulgur::detail {

/// A new accelerator for "cpu", "cuda" or "mps", whether or not it has a device here. "gpu" is MPS or else CUDA, and
/// throws if neither has a device; "auto" is the CPU then.
std::shared_ptr<Accelerator> builtin_accelerator(std::string_view name);

}  // namespace fulgur::detail
