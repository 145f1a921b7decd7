#include "base/text.h"

#include <algorithm>
#include <cmath>
#include <fast_float/fast_float.h>
#include <numeric>

#include <boost/parser/transcode_view.hpp>
#include <fmt/ranges.h>

namespace fulgur::detail {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

}  // namespace

std::string format_erased(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string decimal(double number) {
  std::string digits = text("{}", number);
  if (std::isfinite(number) && digits.find('.') == std::string::npos) {
    digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  }
  return digits;
}

std::optional<double> parse_double(std::string_view digits, std::chars_format format) {
  using enum fast_float::chars_format;
  double number = 0;
  const auto [end, error] = fast_float::from_chars(digits.data(), digits.data() + digits.size(), number,
                                                   format == std::chars_format::fixed ? fixed : general);
  if (error == std::errc::invalid_argument || end != digits.data() + digits.size()) return std::nullopt;
  // Older releases of fast_float, such as Debian 12's, give infinity for an overflow and report no error.
  const bool overflows = std::isinf(number) && digits.find_first_of("iI") == std::string_view::npos;
  return overflows ? std::nullopt : std::optional(number);
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string characters;
  for (const char32_t character : text | boost::parser::as_utf32) characters += character;
  return characters;
}

std::string encode_utf8(std::u32string_view characters) {
  std::string text;
  for (const auto byte : characters | boost::parser::as_utf8) text += static_cast<char>(byte);
  return text;
}

bool is_utf8(std::string_view text) { return is_ascii(text) || encode_utf8(decode_utf8(text)) == text; }

std::string as_utf8(std::string text) { return is_ascii(text) ? std::move(text) : encode_utf8(decode_utf8(text)); }

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (std::size_t start = 0; start <= text.size(); start += fields.back().size() + 1) {
    fields.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return fields;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string some_of(std::span<const std::string> parts, std::size_t most, std::string_view separator) {
  if (parts.size() <= most) return join(parts, separator);
  return text("{} and {} more", join(parts.first(most), separator), parts.size() - most);
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string did_you_mean(std::string_view given, std::span<const std::string> known) {
  const auto distance = [given](const std::string& name) { return edit_distance(given, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || distance(*nearest) > std::max<std::size_t>(2, given.size() / 3)) return {};
  return text(" Did you mean {:?}?", *nearest);
}

}  // namespace fulgur::detail
