#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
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

/// If `classes` is empty, they are the subfolders. If it is unset, all images count, and have the label -1.
ImageFiles list_images(const std::filesystem::path& root, const std::optional<std::vector<std::string>>& classes);

}  // namespace fulgur::detail
