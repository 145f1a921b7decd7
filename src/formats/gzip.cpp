#include "formats/gzip.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <libdeflate.h>
#include <memory>

#include "base/input.h"
#include "base/messages.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t harmless_bytes = 64ULL << 20U;
/// Tables shrink to a third or a tenth, and those that are nearly all zeros to a hundredth. A bomb's ratio is 1,000.
constexpr std::uint64_t max_gzip_ratio = 250;

/// The file ends in the size of its last member, which is mostly the only one. In a damaged file that is any number.
std::uint64_t likely_size_of(std::string_view packed) {
  std::uint32_t stated = 0;
  if (packed.size() >= sizeof stated) std::memcpy(&stated, &packed[packed.size() - sizeof stated], sizeof stated);
  return std::clamp<std::uint64_t>(stated, packed.size(), 32 * packed.size());
}

}  // namespace

std::string gunzip(std::string_view packed, std::uint64_t max_bytes) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw Unreadable(ENOMEM);
  const std::uint64_t most = std::min(max_bytes, std::max(harmless_bytes, max_gzip_ratio * packed.size()));
  std::string content;
  std::size_t filled = 0;
  const auto make_room = [&](std::uint64_t size) {
    content.resize(filled);
    content.reserve(size);
    port::prepare_to_fill(content.data(), size);
    content.resize(size);
  };
  make_room(std::min(likely_size_of(packed), most));

  // Tapes and some tools pad a file with zeros.
  for (std::string_view rest = packed; rest.find_first_not_of('\0') != std::string_view::npos;) {
    std::size_t taken = 0;
    std::size_t given = 0;
    const libdeflate_result result = libdeflate_gzip_decompress_ex(
        decompressor.get(), rest.data(), rest.size(), &content[filled], content.size() - filled, &taken, &given);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE) {
      require(content.size() < max_bytes,
              "it unpacks to more than {} GiB, which is the limit. Save data of that size as arrays.",
              max_bytes >> 30U);
      require(content.size() < most,
              "it unpacks to more than {} times its size, which is the limit. If you trust it, unpack it first.",
              max_gzip_ratio);
      make_room(std::min<std::uint64_t>(4 * content.size(), most));
      continue;
    }
    require(result == LIBDEFLATE_SUCCESS,
            "it is compressed with gzip, and is truncated or damaged after byte {}. Copy or download it again.",
            packed.size() - rest.size());
    rest.remove_prefix(taken);
    filled += given;
  }
  content.resize(filled);
  return content;
}

}  // namespace fulgur::detail
