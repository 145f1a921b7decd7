#pragma once

#include <memory>

#include "storage/s3_objects.h"
#include "storage/storage.h"

namespace fulgur::detail {

/// What stands in for a folder's lock. S3 can't tell whether a process lives, so a lock there would outlast a run that
/// was killed. Instead, each change by an exclusive writer first replaces one small object in the folder, and a writer
/// that finds that replaced by another stops. Taking a claim thus changes nothing, and never has to wait.
class S3Claim {
 public:
  /// Null if this process has a claim to the folder that rules it out.
  static std::shared_ptr<S3Claim> try_to_take(const S3Name& folder, Sharing sharing);

  /// Call it before a change of `name`. Throws if this process has claimed a folder around it, and lost that.
  static void renew_around(const S3Name& name);

 private:
  S3Claim(S3Name folder, Sharing sharing);
  void renew();

  S3Name folder_;
  Sharing sharing_;
  std::string seen_write_id_;
  /// Of a renewal that may or may not have arrived.
  std::string sent_write_id_;
};

}  // namespace fulgur::detail
