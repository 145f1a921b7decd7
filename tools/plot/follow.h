#pragma once

#include "plot/report.h"

namespace fulgur::tool {

/// Shows what `reader` reads, about once a second, until a signal asks for the end or nobody reads the output any
/// more. A terminal is redrawn, and then left as it was found. Any other output gets a line for each change.
void follow(RunReader& reader, const Choice& choice);

}  // namespace fulgur::tool
