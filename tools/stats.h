#pragma once

#include <string>

namespace fulgur::tool {

/// The catalogue of device statistics, with this machine's readings. It watches the CPU for a moment first.
std::string stats();

}  // namespace fulgur::tool
