#pragma once

#include <string>
#include <string_view>

namespace fulgur::detail {

/// Both give UTF-8. What is no character gives U+FFFD from UTF-16, and bytes that aren't UTF-8 from UTF-32.
std::string from_utf16(std::string_view bytes, bool big_endian);
std::string from_utf32(std::string_view bytes, bool big_endian);

/// The normal form NFC. macOS spells "é" in a file's name as two characters, and most else as one.
std::string composed(std::string_view text);
/// The normal form NFKC, in which full-width letters and ligatures are plain ones too.
std::string plainly_composed(std::string_view text);

}  // namespace fulgur::detail
