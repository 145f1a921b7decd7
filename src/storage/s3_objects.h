// What S3 does with single objects. Where the server fails, all of it throws `Unreadable`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/file.h"
#include "base/input.h"
#include "base/scope.h"
#include "storage/s3_client.h"

namespace fulgur::detail {

struct S3Object {
  std::uint64_t size = 0;
  std::string etag{};
  /// Tells apart two writes of the same bytes in the same second. Only Fulgur's objects have one.
  std::string write_id{};
  /// In seconds since 1970.
  std::int64_t modified_at = 0;
};

std::optional<S3Object> find_object(const S3Name& name);

/// Fetches only the parts that `use` reads. If the object is replaced meanwhile, it counts as missing.
void read_object(const S3Name& name, const std::function<void(Input&)>& use);

/// The names of what lies directly in a folder.
struct S3Listing {
  std::vector<std::string> objects{};
  std::vector<std::string> folders{};
};

S3Listing list_objects(const S3Name& folder);
bool has_objects(const S3Name& folder);

/// Does nothing if there is none.
void delete_object(const S3Name& name);

/// An object that is being written. Nobody sees any of it before `finish`, and only one part of it is in memory.
class S3Upload : NonCopyable {
 public:
  explicit S3Upload(S3Name name);
  /// Discards what is unfinished.
  ~S3Upload();

  void write(std::string_view bytes);
  /// In place of `write`. The server copies the bytes itself.
  void copy_from(const S3Name& source);

  /// With `Existing::Refuse`, false unless the name has just what is `expected`: that object, or none.
  [[nodiscard]] bool finish(Existing existing, const std::optional<S3Object>& expected = {});

  const std::string& write_id() const { return write_id_; }

 private:
  S3Request next_part();
  void send_buffer();

  S3Name name_;
  std::string write_id_;
  std::string buffer_;
  /// Empty while all fits into one request.
  std::string upload_id_;
  std::vector<std::string> part_etags_;
};

}  // namespace fulgur::detail
