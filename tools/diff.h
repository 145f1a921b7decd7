#pragma once

#include <filesystem>
#include <string>

namespace fulgur::tool {

struct Comparison {
  bool identical = true;
  /// For people.
  std::string report;
};

/// Of two run folders, or two files of tensors.
Comparison diff(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace fulgur::tool
