#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include <fmt/format.h>

namespace fulgur::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args args);

/// `fmt::format`, with fmt's machinery compiled once instead of in every file.
template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... args) {
  return format_erased(pattern.get(), fmt::make_format_args(args...));
}

/// The shortest text that reads back as `number` and that YAML 1.1 takes for a float: `1.0`, `1.0e-05`.
std::string decimal(double number);

std::optional<double> parse_double(std::string_view digits, std::chars_format format = std::chars_format::general);

/// The number that all of `digits` spell, if they do and it fits. What is too small for a double is 0.
template <class Number>
std::optional<Number> parse_number(std::string_view digits, auto... base) {
  if constexpr (std::is_same_v<Number, double>) {
    return parse_double(digits, base...);
  } else {
    Number number{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
    if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
    return number;
  }
}

/// Bytes that aren't UTF-8 give U+FFFD, as many as they do in Python.
std::u32string decode_utf8(std::string_view text);
/// What is no character, such as a lone surrogate, gives bytes that aren't UTF-8.
std::string encode_utf8(std::u32string_view characters);
bool is_utf8(std::string_view text);
/// `text` with U+FFFD for the bytes that aren't UTF-8.
std::string as_utf8(std::string text);

std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
/// Only the letters of ASCII change.
std::string lowercase(std::string_view text);
std::string join(std::span<const std::string> parts, std::string_view separator = ", ");
/// Joins the first `most`, and counts the rest.
std::string some_of(std::span<const std::string> parts, std::size_t most, std::string_view separator = ", ");

/// ` Did you mean "val_loss"?` if one of `known` is close to `given`, and otherwise nothing.
std::string did_you_mean(std::string_view given, std::span<const std::string> known);

/// A type's name as it stands in source code.
std::string type_name(const std::type_info& type);

/// The same without namespaces and template arguments.
std::string short_type_name(const std::type_info& type);

}  // namespace fulgur::detail
