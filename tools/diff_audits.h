#pragma once

#include "audit_log.h"
#include "diff.h"

namespace fulgur::tool {

/// Finds where two runs part.
Comparison diff_audits(const AuditLog& a, const AuditLog& b);

}  // namespace fulgur::tool
