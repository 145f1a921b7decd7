#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace fulgur::detail {

/// The images below a folder with a subfolder for each class, in torchvision's order.
struct ImageFiles {
  std::vector<std::string> classes;
  /// A `std::filesystem::path` takes several times the memory, and there may be millions.
  std::vector<std::string> paths;
  std::vector<std::int64_t> labels;
};

/// Without `classes`, they are the subfolders.
ImageFiles list_images(const std::filesystem::path& root, const std::vector<std::string>& classes);

}  // namespace fulgur::detail
