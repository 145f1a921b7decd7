#include "storage/s3_claim.h"

#include <mutex>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr const char* writer_name = ".fulgur_writer";

std::mutex claims_mutex;
std::vector<std::weak_ptr<S3Claim>> claims;

}  // namespace

S3Claim::S3Claim(S3Name folder, Sharing sharing)
    : folder_(std::move(folder)),
      sharing_(sharing),
      seen_write_id_(find_object(folder_ / writer_name).value_or(S3Object()).write_id),
      sent_write_id_(seen_write_id_) {}

std::shared_ptr<S3Claim> S3Claim::try_to_take(const S3Name& folder, Sharing sharing) {
  const std::scoped_lock lock(claims_mutex);
  std::erase_if(claims, [](const auto& claim) { return claim.expired(); });
  for (const auto& entry : claims) {
    const auto other = entry.lock();
    if (other && other->folder_ == folder && (sharing == Sharing::Exclusive || other->sharing_ == Sharing::Exclusive))
      return nullptr;
  }
  std::shared_ptr<S3Claim> claim(new S3Claim(folder, sharing));
  claims.push_back(claim);
  return claim;
}

void S3Claim::renew_around(const S3Name& name) {
  const std::scoped_lock lock(claims_mutex);
  for (const auto& entry : claims) {
    const auto claim = entry.lock();
    if (claim && claim->folder_.bucket == name.bucket && name.key.starts_with(claim->folder_.prefix())) claim->renew();
  }
}

void S3Claim::renew() {
  const std::optional<S3Object> present = find_object(folder_ / writer_name);
  bool is_kept = !present || present->write_id == seen_write_id_ || present->write_id == sent_write_id_;
  if (is_kept && sharing_ == Sharing::Exclusive) {
    S3Upload upload(folder_ / writer_name);
    seen_write_id_ = present ? present->write_id : "";
    sent_write_id_ = upload.write_id();
    upload.write(upload.write_id());  // Other bytes give another ETag.
    is_kept = present ? upload.finish_in_place_of(*present) : upload.finish(Existing::Refuse);
  }
  require(is_kept, "another run is writing to {:?}. Wait until it has ended, or give this one a folder of its own.",
          folder_.url());
}

}  // namespace fulgur::detail
