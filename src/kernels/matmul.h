#pragma once

namespace fulgur::detail {

/// `mm`, `bmm`, `addmm` and `baddbmm`, which all linear layers and `matmul` come down to.
void add_matmul_kernels();

}  // namespace fulgur::detail
