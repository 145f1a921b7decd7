#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "base/text.h"

namespace fulgur::detail {

/// `extensions` have their dots, and small letters. The path's may have any.
inline bool has_extension_among(const std::filesystem::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, lowercase(path.extension().string())) > 0;
}

/// The file's name without the extension of a compression, whether or not Fulgur reads that.
inline std::filesystem::path unpacked_name(const std::filesystem::path& path) {
  return has_extension_among(path, {".bz2", ".gz", ".gzip", ".xz", ".zip", ".zst"}) ? path.stem() : path.filename();
}

}  // namespace fulgur::detail
