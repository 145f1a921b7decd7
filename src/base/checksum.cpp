#include "base/checksum.h"

#include <libdeflate.h>

namespace fulgur::detail {

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far) {
  if (bytes.empty()) return so_far;  // libdeflate takes a null pointer as a request to start over.
  return ::libdeflate_crc32(so_far, bytes.data(), bytes.size());
}

}  // namespace fulgur::detail
