#pragma once

#include <string_view>

#include "models/interpreter.h"

namespace fulgur::detail {

/// For an op that a well-known library writes in Python, such as "transformers.grouped_mm_fallback.default": the same
/// in LibTorch's ops. It takes all of its arguments in their order. Empty for any other.
Block::Function python_op(std::string_view name);

}  // namespace fulgur::detail
