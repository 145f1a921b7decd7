#include "formats/image_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/location.h"
#include "base/messages.h"
#include "formats/numerals.h"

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

/// The images below `folder`, sorted by their folder and then by name. Those of other formats go to `unread`.
std::vector<std::string> images_below(const fs::path& folder, std::vector<std::string>& unread) {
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
    } else if (has_extension(path, {".jpg", ".jpeg", ".png"})) {
      by_folder[path.parent_path().string()].insert(path.string());
    } else if (has_extension(path,
                             {".avif", ".bmp", ".gif", ".heic", ".jfif", ".pgm", ".ppm", ".tif", ".tiff", ".webp"})) {
      unread.push_back(path.string());
    }
  }
  std::vector<std::string> images;
  for (const auto& [parent, paths] : by_folder) images.insert(images.end(), paths.begin(), paths.end());
  return images;
}

ImageFiles list_classes(const fs::path& root, const std::vector<std::string>& classes) {
  std::set<std::string> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (!is_litter(entry.path()) && entry.is_directory()) folders.insert(entry.path().filename().string());
  }
  require(!folders.empty(), "ImageFolder: {:?} has no subfolders. Put the images of each class into one.",
          root.string());

  ImageFiles files;
  files.classes = classes.empty() ? std::vector(folders.begin(), folders.end()) : classes;
  const std::set<std::string> known(files.classes.begin(), files.classes.end());
  require(known.size() == files.classes.size(), "ImageFolder: classes has a name twice. Give each once.");
  for (const std::string& folder : folders) {
    if (!known.contains(folder)) {
      fail("ImageFolder: the folder {:?} is none of the classes. Add it to them, or move it away.{}",
           (root / folder).string(), did_you_mean(folder, classes));
    }
  }

  std::vector<std::string> unread;
  for (std::int64_t label = 0; label < std::ssize(files.classes); ++label) {
    if (!folders.contains(files.classes[label])) continue;
    const fs::path folder = root / files.classes[label];
    std::vector<std::string> images = images_below(folder, unread);
    require(
        !images.empty() || !classes.empty(),
        "ImageFolder: {:?} has no .jpg, .jpeg or .png file. Remove the folder, or keep its label by giving classes.",
        folder.string());
    std::ranges::move(images, std::back_inserter(files.paths));
    files.labels.resize(files.paths.size(), label);
  }
  require(!files.paths.empty(), "ImageFolder: {:?} has no .jpg, .jpeg or .png file. Check the path.", root.string());
  if (!unread.empty()) {
    warn("ImageFolder leaves out {} of the images, such as {:?}. Convert them to .jpg or .png.", unread.size(),
         std::ranges::min(unread));
  }
  return files;
}

}  // namespace

ImageFiles list_images(const std::filesystem::path& root, const std::vector<std::string>& classes) {
  try {
    return list_classes(std::filesystem::absolute(local_path(root, "data files")), classes);
  } catch (const std::filesystem::filesystem_error& error) {
    fail("ImageFolder: can't look into {:?}: {}. Check the path and its permissions.",
         (error.path1().empty() ? root : error.path1()).string(), error.code().message());
  }
}

}  // namespace fulgur::detail
