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
  return format_erased(pattern, fmt::make_format_args(args...));
}

/// The shortest text that reads back as `number` and that YAML 1.1 takes for a float: `1.0`, `1.0e-05`.
std::string decimal(double number);

/// The number that all of `digits` spell, if they do and it fits.
template <class Number>
std::optional<Number> parse_number(std::string_view digits, auto... base) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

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
