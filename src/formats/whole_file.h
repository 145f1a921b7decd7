#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/input.h"
#include "base/location.h"
#include "base/messages.h"

namespace fulgur::detail {

/// Its errors speak of "it".
inline std::string read_whole_file(const std::filesystem::path& path, std::uint64_t max_bytes) {
  std::error_code shows_on_opening;
  require(!std::filesystem::is_directory(path, shows_on_opening), "it is a folder. Name a file in it.");
  std::ifstream stream(local_path(path, "data files"), std::ios::binary);
  if (!stream) throw Unreadable(errno);
  Input input(stream);
  require(input.size() <= max_bytes, "it has {} bytes, and the limit is {} GiB. Save data of that size as arrays.",
          input.size(), max_bytes >> 30U);
  return input.read(input.size());
}

}  // namespace fulgur::detail
