#pragma once

#include <string>

#include "plot/report.h"

namespace fulgur::tool {

/// A page with no scripts, which loads nothing else.
std::string html_report(const Report& report);

}  // namespace fulgur::tool
