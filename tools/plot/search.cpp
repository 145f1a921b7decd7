#include "plot/search.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "loggers/event_file.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::require;

constexpr int max_folder_depth = 32;
constexpr std::size_t max_entries = 1'000'000;

bool is_run(const fs::path& folder) {
  return fs::exists(folder / "metrics.csv") || !detail::event_files(folder).empty();
}

/// As `ls -v` has it, version_9 comes before version_10. Digits after a leading zero are a fraction: 001, 01, 09, 0, 1.
bool comes_before(const std::string& one, const std::string& other) {
  constexpr const char* digits = "0123456789";
  const std::size_t same = std::ranges::mismatch(one, other).in1 - one.begin();
  // Where they part, both may be within a number.
  const std::size_t start = one.substr(0, same).find_last_not_of(digits) + 1;
  const auto number_in = [&](const std::string& name) {
    return name.substr(start, name.find_first_not_of(digits, start) - start);
  };
  const std::string first = number_in(one);
  const std::string second = number_in(other);
  if (first.empty() || second.empty() || first.size() == second.size()) return one < other;
  if (first[0] != '0' && second[0] != '0') return first.size() < second.size();
  const std::string& shorter = first.size() < second.size() ? first : second;
  const bool ends_in_the_zeros = start + shorter.size() == same && shorter.find_first_not_of('0') == std::string::npos;
  return ends_in_the_zeros ? first.size() > second.size() : one < other;
}

/// Visits each folder once, however many links lead to it.
class FolderWalk {
 public:
  explicit FolderWalk(const fs::path& root) : root_(root), waiting_{{root, 0}} {}

  Search run() && {
    while (!waiting_.empty()) {
      const Folder folder = std::move(waiting_.front());
      waiting_.pop_front();
      try {
        visit(folder);
      } catch (const fs::filesystem_error& error) {
        found_.notes.push_back(detail::text("{:?} is left out: {}.", folder.path.string(), error.code().message()));
      }
    }
    std::ranges::sort(found_.runs, comes_before);
    return std::move(found_);
  }

 private:
  struct Folder {
    fs::path path;
    int depth;
  };

  void visit(const Folder& folder) {
    const fs::path real = fs::canonical(folder.path);
    // A link that leads up from the root would bring in the root's neighbours.
    if (!seen_.insert(real).second || (folder.depth > 0 && detail::is_within(real_root_, real))) return;
    require(folder.depth <= max_folder_depth,
            "{:?} lies deeper than the limit of {} levels of folders. Name a folder nearer to the runs.",
            folder.path.string(), max_folder_depth);
    if (is_run(folder.path)) return found_.runs.push_back(folder.path);
    if (folder.depth > 0 && folder.path.filename().string().starts_with('.')) return;

    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path)) {
      require(++entries_ <= max_entries,
              "{:?} holds more than the limit of {} files and folders. Name a folder nearer to the runs.",
              root_.string(), max_entries);
      std::error_code leads_nowhere;
      if (!entry.is_directory(leads_nowhere)) continue;
      // Links wait until the end, so that a run has its own name rather than that of a link such as `latest`.
      waiting_.insert(entry.is_symlink() ? waiting_.end() : waiting_.begin(), {entry.path(), folder.depth + 1});
    }
  }

  fs::path root_;
  fs::path real_root_ = fs::canonical(root_);
  std::deque<Folder> waiting_;
  std::set<fs::path> seen_;
  std::size_t entries_ = 0;
  Search found_;
};

}  // namespace

Search find_runs(const fs::path& path) {
  require(fs::exists(detail::local_path(path, "logs")),
          "there is no {:?}. Name a run's folder, such as fulgur_logs/version_0.", path.string());
  if (!fs::is_directory(path) || is_run(path)) return {.runs = {path}};
  Search found = FolderWalk(path).run();
  require(!found.runs.empty(),
          "neither {:?} nor a folder in it has a metrics.csv or an event file. Name a run's folder, such as "
          "fulgur_logs/version_0.{}",
          path.string(), found.notes.empty() ? "" : ' ' + found.notes.front());
  return found;
}

}  // namespace fulgur::tool
