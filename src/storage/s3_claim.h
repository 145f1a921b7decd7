// A claim stands in for a folder's lock. S3 can't tell whether a process lives, so a lock there would outlast a run
// that was killed. Instead, each change by an exclusive writer first replaces one small object in the folder, and a
// writer that finds that replaced by another stops. Taking a claim thus changes nothing, and never has to wait.
#pragma once

#include <memory>

#include "storage/s3_objects.h"
#include "storage/storage.h"

namespace fulgur::detail {

/// Null if this process has a claim to the folder that rules it out.
std::shared_ptr<void> try_to_claim(const S3Name& folder, Sharing sharing);

/// Call it before a change of `name`. Throws if this process has claimed a folder around it, and lost that.
void renew_claims_around(const S3Name& name);

}  // namespace fulgur::detail
