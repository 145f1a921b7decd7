#include "storage/s3_objects.h"

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <iomanip>
#include <random>
#include <sstream>
#include <utility>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t first_block_bytes = 64U << 10U;
constexpr std::uint64_t transfer_bytes = 16U << 20U;
constexpr std::uint64_t copy_bytes = 512U << 20U;
constexpr const char* write_id_header = "x-amz-meta-fulgur-write";

std::int64_t seconds_of(const std::string& http_date) {
  std::istringstream stream(http_date);
  stream.imbue(std::locale::classic());
  std::tm time{};
  return stream >> std::get_time(&time, "%a, %d %b %Y %H:%M:%S") ? ::timegm(&time) : 0;
}

struct Block {
  S3Object object;
  std::uint64_t start = 0;
  std::string bytes{};
};

/// Up to `count` bytes. Unlike a HEAD, which would do for some callers, a GET says why it fails.
std::optional<Block> fetch_block(const S3Name& name, std::uint64_t start, std::uint64_t count) {
  if (name.key.empty()) return std::nullopt;
  S3Request request{.name = name, .headers = {text("Range: bytes={}-{}", start, start + count - 1)}};
  S3Reply reply = try_s3(request);
  if (reply.code() == "NoSuchKey") return std::nullopt;
  if (reply.status == 416) return Block();  // It ends before `start`.
  if (!reply.is_success()) fail_s3(request, reply);
  const std::string range = reply.header("content-range");
  const S3Object object{
      .size = parse_number<std::uint64_t>(range.substr(range.find('/') + 1)).value_or(reply.body.size()),
      .etag = reply.header("etag"),
      .write_id = reply.header(write_id_header),
      .modified_at = seconds_of(reply.header("last-modified"))};
  const bool starts_there = range.empty() ? start == 0 : range.starts_with(text("bytes {}-", start));
  if (!starts_there || reply.body.size() != std::min(count, object.size - start))
    fail_s3(request, {{.body = "it sent other bytes than those asked for"}});
  return Block{object, start, std::move(reply.body)};
}

/// XML can't hold every key, so listings encode them as forms do.
std::string decoded_key(std::string key) {
  std::ranges::replace(key, '+', ' ');
  return url_decoded(key);
}

/// Calls `visit` with each object and subfolder, and the rest of its key, until that returns false.
void visit_listing(const S3Name& folder, std::map<std::string, std::string> query,
                   const std::function<bool(const std::string&)>& visit) {
  query.insert({{"encoding-type", "url"}, {"list-type", "2"}, {"prefix", folder.prefix()}});
  S3Request request{.name = {folder.bucket}, .query = std::move(query), .returns_xml = true};
  for (bool has_more = true; has_more;) {
    const XmlElement page = ask_s3(request).xml;
    const std::string token = page["NextContinuationToken"];
    has_more = page["IsTruncated"] == "true";
    const bool goes_on = !token.empty() && std::exchange(request.query["continuation-token"], token) != token;
    if (page.name != "ListBucketResult" || (has_more && !goes_on))
      fail_s3(request, {{.body = "its reply is not a listing of S3"}});
    for (const XmlElement& entry : page.children) {
      if (entry.name != "Contents" && entry.name != "CommonPrefixes") continue;
      std::string key = entry[entry.name == "Contents" ? "Key" : "Prefix"];
      if (page["EncodingType"] == "url") key = decoded_key(key);
      // Some tools make a folder by an empty object with its name.
      if (key.size() > folder.prefix().size() && !visit(key.substr(folder.prefix().size()))) return;
    }
  }
}

}  // namespace

std::optional<S3Object> find_object(const S3Name& name) {
  const std::optional<Block> block = fetch_block(name, 0, 1);
  return block ? std::optional(block->object) : std::nullopt;
}

void read_object(const S3Name& name, const std::function<void(Input&)>& use) {
  std::optional<Block> block = fetch_block(name, 0, first_block_bytes);
  if (!block && has_objects(name))
    throw Unreadable(Unreadable(ENOENT),
                     "it is a folder, and neither a whole checkpoint nor a model. Name a file in it.");
  if (!block) throw Unreadable(ENOENT);
  Input input(block->object.size, [&](std::uint64_t position, std::span<char> rest) {
    while (!rest.empty()) {
      if (position < block->start || position >= block->start + block->bytes.size()) {
        // Blocks grow for as long as the object is read.
        const std::uint64_t wanted = std::max(rest.size(), 2 * block->bytes.size());
        std::optional<Block> next = fetch_block(name, position, std::clamp(wanted, first_block_bytes, transfer_bytes));
        if (!next || next->object.etag != block->object.etag || next->object.size != block->object.size)
          throw Unreadable(Unreadable(ENOENT), "it was replaced or deleted while it was read. Try again.");
        block = std::move(next);
      }
      const std::size_t copied = block->bytes.copy(rest.data(), rest.size(), position - block->start);
      position += copied;
      rest = rest.subspan(copied);
    }
  });
  use(input);
}

S3Listing list_objects(const S3Name& folder) {
  S3Listing listing;
  visit_listing(folder, {{"delimiter", "/"}}, [&](const std::string& entry) {
    const bool is_folder = entry.ends_with('/');
    const std::string name = entry.substr(0, entry.size() - (is_folder ? 1 : 0));
    // No path leads to the others.
    if (!name.empty() && name != "." && name != "..") (is_folder ? listing.folders : listing.objects).push_back(name);
    return true;
  });
  return listing;
}

bool has_objects(const S3Name& folder) {
  bool found = false;
  visit_listing(folder, {{"max-keys", "2"}}, [&](const std::string& entry) {
    found = !entry.ends_with('/');
    return !found;
  });
  return found;
}

void delete_object(const S3Name& name) {
  const S3Request request{.method = "DELETE", .name = name};
  if (const S3Reply reply = try_s3(request); !reply.is_success() && reply.code() != "NoSuchKey")
    fail_s3(request, reply);
}

S3Upload::S3Upload(S3Name name)
    : name_(std::move(name)), write_id_(text("{:08x}{:08x}", std::random_device()(), std::random_device()())) {
  require(!name_.key.empty(), "it is a bucket. Name a file in it.");
}

S3Upload::~S3Upload() {
  if (upload_id_.empty()) return;
  clean_up("discarding an upload",
           [&] { try_s3({.method = "DELETE", .name = name_, .query = {{"uploadId", upload_id_}}, .retries = false}); });
}

// The size isn't known beforehand, and S3 takes 10,000 parts of up to 5 GiB. So they double after each thousand.
void S3Upload::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t room = (transfer_bytes << std::min<std::size_t>(part_etags_.size() / 1000, 8)) - buffer_.size();
    if (room == 0) send_buffer();
    buffer_ += bytes.substr(0, room);
    bytes.remove_prefix(std::min(room, bytes.size()));
  }
}

// Parts serve for any size, and the copy gets its own `write_id`.
void S3Upload::copy_from(const S3Name& source) {
  const std::optional<S3Object> object = find_object(source);
  require(object.has_value(), "{:?} was deleted meanwhile. See to it that no other run writes there.", source.url());
  if (object->size <= first_block_bytes)
    return read_object(source, [&](Input& input) { write(input.read(input.size())); });
  for (std::uint64_t start = 0; start < object->size; start += copy_bytes) {
    S3Request request = next_part();
    request.returns_xml = true;
    request.headers = {"x-amz-copy-source: " + source.encoded()};
    // S3 takes no range of a small object.
    if (object->size > copy_bytes) {
      request.headers.push_back(
          text("x-amz-copy-source-range: bytes={}-{}", start, std::min(start + copy_bytes, object->size) - 1));
    }
    part_etags_.push_back(ask_s3(request).xml["ETag"]);
  }
}

S3Request S3Upload::next_part() {
  if (upload_id_.empty()) {
    const S3Request request{.method = "POST",
                            .name = name_,
                            .query = {{"uploads", ""}},
                            .headers = {text("{}: {}", write_id_header, write_id_)},
                            .returns_xml = true};
    upload_id_ = ask_s3(request).xml["UploadId"];
    if (upload_id_.empty()) fail_s3(request, {{.body = "its reply names no upload"}});
  }
  return {.method = "PUT",
          .name = name_,
          .query = {{"partNumber", std::to_string(part_etags_.size() + 1)}, {"uploadId", upload_id_}}};
}

void S3Upload::send_buffer() {
  S3Request request = next_part();
  request.body = buffer_;
  part_etags_.push_back(ask_s3(request).header("etag"));
  buffer_.clear();
}

bool S3Upload::finish(Existing existing, const std::optional<S3Object>& expected) {
  S3Request request{.method = "PUT", .name = name_};
  if (existing == Existing::Refuse) request.headers = {expected ? "If-Match: " + expected->etag : "If-None-Match: *"};
  if (upload_id_.empty()) {
    request.headers.push_back(text("{}: {}", write_id_header, write_id_));
  } else {
    if (!buffer_.empty()) send_buffer();
    buffer_ = "<CompleteMultipartUpload>";
    for (std::size_t i = 0; i < part_etags_.size(); ++i)
      buffer_ += text("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1, part_etags_[i]);
    buffer_ += "</CompleteMultipartUpload>";
    request.method = "POST";
    request.query = {{"uploadId", upload_id_}};
    request.returns_xml = true;
  }
  request.body = buffer_;
  const S3Reply reply = try_s3(request);
  const bool is_refused = reply.status == 412 || reply.code() == "PreconditionFailed";
  if (!reply.is_success()) {
    // An earlier attempt may have succeeded, with only its reply lost.
    const auto present = is_refused || reply.code() == "NoSuchUpload" ? find_object(name_) : std::nullopt;
    if (!present || present->write_id != write_id_) {
      if (!is_refused) fail_s3(request, reply);
      return false;
    }
  }
  upload_id_.clear();
  return true;
}

}  // namespace fulgur::detail
