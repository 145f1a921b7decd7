#include "storage/spool.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>
#include <unistd.h>
#include <utility>

#include "base/messages.h"
#include "port/descriptor.h"

namespace fulgur::detail {

Spool::Spool(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::string name = folder_ / ".fulgur-XXXXXX";
  if (const port::Descriptor created{::mkstemp(name.data())}) {
    file_.open(name, std::ios::binary | std::ios::in | std::ios::out);
    ::unlink(name.c_str());
  }
  check();
}

void Spool::check() const {
  if (file_.is_open() && file_.good()) return;
  fail("Could not use a temporary file in {:?}: {}. Check the folder's permissions and free space.", folder_.string(),
       std::generic_category().message(errno));
}

void Spool::add(std::string_view record) {
  const std::streamsize length = std::ssize(record);
  file_.write(reinterpret_cast<const char*>(&length), sizeof length) << record;
  check();
  ++size_;
  longest_ = std::max(longest_, record.size());
}

void Spool::rewind() {
  file_.flush();
  file_.seekg(0);
  check();
  unread_ = size_;
}

std::optional<std::string> Spool::next() {
  if (unread_ == 0) return std::nullopt;
  --unread_;
  std::streamsize length = 0;
  file_.read(reinterpret_cast<char*>(&length), sizeof length);
  std::string record(length, '\0');
  file_.read(record.data(), length);
  check();
  return record;
}

}  // namespace fulgur::detail
