#pragma once

#include <string>

#include "libtorch/overrides.h"

namespace fulgur::detail {

/// While the result lives, this thread's ops on the CPU run on Fulgur's kernels if `tuned`, and else on LibTorch's.
[[nodiscard]] OverrideScope use_kernels(bool tuned);

/// What that gives on this processor and in this build, such as "tuned for AVX-512, on oneDNN 3.13.4", or "libtorch".
std::string describe_kernels(bool tuned);

}  // namespace fulgur::detail
