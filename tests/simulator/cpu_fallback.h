#pragma once

namespace torch {
class Library;
}

namespace fulgur::simulator {

/// Lets the CPU's kernel do each op that the device has none for yet, after the checks that a device would make.
void register_cpu_fallbacks(torch::Library& library);

}  // namespace fulgur::simulator
