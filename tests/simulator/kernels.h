#pragma once

namespace fulgur::simulator {

/// Gives the simulated device a kernel for each op that has one on the CPU.
void register_kernels();

}  // namespace fulgur::simulator
