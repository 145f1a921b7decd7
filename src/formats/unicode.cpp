#include "formats/unicode.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <utf8proc.h>

#include <boost/parser/transcode_view.hpp>

namespace fulgur::detail {
namespace {

template <class Unit>
std::string transcode(std::string_view bytes, bool big_endian) {
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (std::size_t i = 0; i < units.size() * sizeof(Unit); ++i) {
    const std::size_t place = big_endian ? sizeof(Unit) - 1 - i % sizeof(Unit) : i % sizeof(Unit);
    units[i / sizeof(Unit)] |= static_cast<Unit>(Unit{static_cast<unsigned char>(bytes[i])} << (8 * place));
  }
  std::string utf8;
  for (const auto byte : units | boost::parser::as_utf8) utf8 += static_cast<char>(byte);
  return utf8;
}

std::string normal_form(std::string_view text, int form) {
  const auto is_ascii = [](unsigned char letter) { return letter < 0x80; };
  utf8proc_uint8_t* result = nullptr;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | form);
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (std::ranges::all_of(text, is_ascii) || utf8proc_map(bytes, std::ssize(text), &result, options) < 0)
    return std::string(text);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  return reinterpret_cast<const char*>(result);
}

}  // namespace

std::string from_utf16(std::string_view bytes, bool big_endian) { return transcode<char16_t>(bytes, big_endian); }
std::string from_utf32(std::string_view bytes, bool big_endian) { return transcode<char32_t>(bytes, big_endian); }

std::string composed(std::string_view text) { return normal_form(text, UTF8PROC_COMPOSE); }
std::string plainly_composed(std::string_view text) { return normal_form(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT); }

}  // namespace fulgur::detail
