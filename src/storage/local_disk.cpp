#include "storage/local_disk.h"

#include <cerrno>
#include <fstream>
#include <sys/stat.h>
#include <utility>

#include "base/file.h"
#include "base/messages.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

fs::path LocalDisk::resolve(const Location& location) const { return fs::absolute(location).lexically_normal(); }

void LocalDisk::read(const Location& file, const std::function<void(Input&)>& use) const {
  require(!fs::is_directory(file), "it is a folder. Name a file in it.");
  std::ifstream stream(file, std::ios::binary);
  if (!stream) fail("{}. Check the path.", std::generic_category().message(errno));
  Input input(stream);
  use(input);
}

void LocalDisk::replace(const Location& file, const std::function<void(const Sink&)>& fill) const {
  make_folder(fs::absolute(file).parent_path());
  replace_file(file, [&](OutputFile& output) {
    // Headers and small tensors are gathered; large ones are written from where they are.
    constexpr std::size_t buffer_size = 1U << 16U;
    std::string buffer;
    fill([&](std::string_view bytes) {
      if (buffer.size() + bytes.size() > buffer_size) output.write(std::exchange(buffer, {}));
      if (bytes.size() > buffer_size) return output.write(bytes);
      buffer += bytes;
    });
    output.write(buffer);
  });
}

void LocalDisk::remove(const Location& file) const {
  std::error_code error;
  fs::remove(file, error);
  if (error) fail("{}.", error.message());
}

std::vector<fs::path> LocalDisk::list(const Location& folder, std::int64_t depth) const {
  std::vector<fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry.depth() >= depth) entry.disable_recursion_pending();
    if (entry->is_regular_file()) files.push_back(entry->path());
  }
  return files;
}

bool LocalDisk::exists(const Location& location) const {
  std::error_code unreadable;
  return fs::exists(location, unreadable);
}

bool LocalDisk::is_same_file(const Location& one, const Location& other) const {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

std::int64_t LocalDisk::modified_at(const Location& file) const {
  struct stat status = {};
  ::stat(file.c_str(), &status);
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

bool LocalDisk::is_unfinished(const Location& file) const { return is_partial_file(file); }

}  // namespace fulgur::detail
