#pragma once

#include <cstdint>
#include <string_view>

namespace fulgur::detail {

/// The CRC-32 of zip and PNG. `so_far` is that of the bytes before these.
std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far = 0);

}  // namespace fulgur::detail
