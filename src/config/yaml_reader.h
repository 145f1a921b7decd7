#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include <fulgur/base/value.h>

namespace fulgur::detail {

inline constexpr std::size_t max_yaml_bytes = 1U << 20U;
inline constexpr std::size_t max_yaml_depth = 64;
/// These two count what an alias stands for each time that it is used. The bytes are those of paths and values.
inline constexpr std::size_t max_yaml_values = 100'000;
inline constexpr std::size_t max_expanded_yaml_bytes = 16U << 20U;

/// A path joins keys and list positions with dots: `callbacks.0.init_args.monitor`. That of the whole is empty.
struct YamlDocument {
  /// Null if the text is empty. Aliases and merge keys are resolved, and keys are text in the order of the file.
  Value value{};
  /// By path, the line of each key and list item, counted from 1. What an alias brings in has the lines of its anchor.
  std::map<std::string, int, std::less<>> lines{};
  /// By path, each scalar without quotes or tag as it was written, `007` for the number 7. Nulls have no entry.
  std::map<std::string, std::string, std::less<>> spellings{};
};

/// What `word` means in YAML when it has no quotes: null, a bool, a number, or else itself.
Value plain_yaml_scalar(const std::string& word);

/// Numbers are YAML 1.2's, and may have underscores; `yes`, `no`, `on` and `off` are bools, as they are to PyYAML.
/// Times and dates stay text. Errors start with `source:line:`.
YamlDocument parse_yaml(std::string_view content, std::string_view source);

/// `path` may be a pipe.
YamlDocument read_yaml_file(const std::filesystem::path& path);

}  // namespace fulgur::detail
