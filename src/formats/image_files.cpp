#include "formats/image_files.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/location.h"
#include "base/messages.h"
#include "formats/numerals.h"
#include "formats/unicode.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr int max_folder_depth = 32;

/// What file managers, notebooks and archivers leave behind, such as `._cat.jpg` and `.ipynb_checkpoints`.
bool is_litter(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX";
}

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  const std::string own = path.extension().string();
  return std::ranges::any_of(extensions, [&](std::string_view other) { return equal_ignoring_case(own, other); });
}

/// Throws for an image that can't be read, since leaving it out would change a result.
bool is_image(const fs::path& path) {
  require(!has_extension(path, {".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}),
          "ImageFolder: {:?} is neither JPEG nor PNG. Convert it to one of those, or move it away.", path.string());
  return has_extension(path, {".jfif", ".jpg", ".jpeg", ".png"});
}

/// The images below `folder`, sorted by their folder and then by name.
std::vector<std::string> images_below(const fs::path& folder) {
  std::map<std::string, std::set<std::string>> by_folder;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    const fs::path& path = entry->path();
    if (is_litter(path)) {
      entry.disable_recursion_pending();
    } else if (entry->is_directory()) {
      require(entry.depth() < max_folder_depth,
              "ImageFolder: {:?} lies more than {} folders deep. Remove the link that leads in a circle.",
              path.string(), max_folder_depth);
    } else if (is_image(path)) {
      by_folder[path.parent_path().string()].insert(path.string());
    }
  }
  std::vector<std::string> images;
  for (const auto& [parent, paths] : by_folder) images.insert(images.end(), paths.begin(), paths.end());
  return images;
}

/// The subfolders of `root`, by their names in one normal form.
std::multimap<std::string, fs::path> class_folders(const fs::path& root) {
  std::multimap<std::string, fs::path> folders;
  fs::path loose;
  for (const fs::directory_entry& entry : std::set(fs::directory_iterator(root), {})) {
    if (is_litter(entry.path())) continue;
    if (entry.is_directory()) folders.emplace(composed(entry.path().filename().string()), entry.path());
    if (!entry.is_directory() && is_image(entry.path())) loose = entry.path();
  }
  require(!folders.empty(), "ImageFolder: {:?} has no subfolders. Put the images of each class into one.",
          root.string());
  require(loose.empty(), "ImageFolder: {:?} is in no class's folder. Move it into one, or away.", loose.string());
  return folders;
}

ImageFiles list_classes(const fs::path& root, const std::vector<std::string>& classes) {
  const std::multimap<std::string, fs::path> folders = class_folders(root);
  ImageFiles files{.classes = classes, .paths = {}, .labels = {}};
  if (classes.empty()) std::ranges::unique_copy(std::views::keys(folders), std::back_inserter(files.classes));
  require(std::set(classes.begin(), classes.end()).size() == classes.size(),
          "ImageFolder: classes has a name twice. Give each once.");
  std::map<std::string, std::int64_t> labels;
  for (std::int64_t label = 0; label < std::ssize(files.classes); ++label)
    labels.try_emplace(composed(files.classes[label]), label);
  std::multimap<std::int64_t, fs::path> by_label;
  for (const auto& [name, folder] : folders) {
    if (!labels.contains(name)) {
      fail("ImageFolder: the folder {:?} is none of the classes. Add it to them, or move it away.{}", folder.string(),
           did_you_mean(name, classes));
    }
    by_label.emplace(labels.at(name), folder);
  }
  for (const auto& [label, folder] : by_label) {
    std::vector<std::string> images = images_below(folder);
    require(
        !images.empty() || !classes.empty(),
        "ImageFolder: {:?} has no .jpg, .jpeg or .png file. Remove the folder, or keep its label by giving classes.",
        folder.string());
    std::ranges::move(images, std::back_inserter(files.paths));
    files.labels.resize(files.paths.size(), label);
  }
  return files;
}

}  // namespace

ImageFiles list_images(const std::filesystem::path& root, const std::optional<std::vector<std::string>>& classes) {
  try {
    const fs::path folder = fs::absolute(local_path(root, "data files"));
    ImageFiles files = classes ? list_classes(folder, *classes)
                               : ImageFiles{.classes = {}, .paths = images_below(folder), .labels = {}};
    require(!files.paths.empty(), "ImageFolder: {:?} has no .jpg, .jpeg or .png file. Check the path.",
            folder.string());
    files.labels.resize(files.paths.size(), -1);
    return files;
  } catch (const std::filesystem::filesystem_error& error) {
    fail("ImageFolder: can't look into {:?}: {}. Check the path and its permissions.",
         (error.path1().empty() ? root : error.path1()).string(), error.code().message());
  }
}

}  // namespace fulgur::detail
