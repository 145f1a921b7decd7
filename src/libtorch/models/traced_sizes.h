#pragma once

#include <memory>

#include <torch/csrc/jit/ir/ir.h>

namespace fulgur::detail {

/// Python's tracer makes a tensor of each size, computes with that, and reads the result back. This has `graph` compute
/// with integers instead, so that a step has no `item()` and can be captured.
void unwrap_traced_sizes(const std::shared_ptr<torch::jit::Graph>& graph);

}  // namespace fulgur::detail
