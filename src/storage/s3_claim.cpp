#include "storage/s3_claim.h"

#include <mutex>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr const char* writer_name = ".fulgur_writer";

struct Claim {
  S3Name folder;
  Sharing sharing;
  std::string seen_write_id = find_object(folder / writer_name).value_or(S3Object()).write_id;
  /// Of a renewal that may or may not have arrived.
  std::string sent_write_id = seen_write_id;

  void renew() {
    const std::optional<S3Object> present = find_object(folder / writer_name);
    bool is_kept = !present || present->write_id == seen_write_id || present->write_id == sent_write_id;
    if (is_kept && sharing == Sharing::Exclusive) {
      S3Upload upload(folder / writer_name);
      seen_write_id = present ? present->write_id : "";
      sent_write_id = upload.write_id();
      upload.write(upload.write_id());  // Other bytes give another ETag.
      is_kept = upload.finish(Existing::Refuse, present);
    }
    require(is_kept, "another run is writing to {:?}. Wait until it has ended, or give this one a folder of its own.",
            folder.url());
  }
};

std::mutex claims_mutex;
std::vector<std::weak_ptr<Claim>> claims;

}  // namespace

std::shared_ptr<void> try_to_claim(const S3Name& folder, Sharing sharing) {
  const std::scoped_lock lock(claims_mutex);
  std::erase_if(claims, [](const auto& claim) { return claim.expired(); });
  for (const auto& entry : claims) {
    const auto other = entry.lock();
    if (other && other->folder == folder && (sharing == Sharing::Exclusive || other->sharing == Sharing::Exclusive))
      return nullptr;
  }
  auto claim = std::make_shared<Claim>(Claim{folder, sharing});
  claims.push_back(claim);
  return claim;
}

void renew_claims_around(const S3Name& name) {
  const std::scoped_lock lock(claims_mutex);
  for (const auto& entry : claims) {
    const auto claim = entry.lock();
    if (claim && claim->folder.bucket == name.bucket && name.key.starts_with(claim->folder.prefix())) claim->renew();
  }
}

}  // namespace fulgur::detail
