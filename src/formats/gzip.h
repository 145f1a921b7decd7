#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fulgur::detail {

inline bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1F\x8B"); }

/// The content of all members, whose checksums are checked. It may have up to `max_bytes`, and beyond 64 MiB up to 250
/// times as many as `packed`. Its errors speak of "it".
std::string gunzip(std::string_view packed, std::uint64_t max_bytes);

}  // namespace fulgur::detail
