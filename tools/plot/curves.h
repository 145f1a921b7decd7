#pragma once

// Reads the curves of a run from files that may still grow, or be written anew.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fulgur::tool {

struct Point {
  double step;
  double value;
};

/// By key, in the order of logging. None is empty.
using Curves = std::map<std::string, std::vector<Point>>;

/// What changes when a file does.
struct FileStamp {
  std::filesystem::path path{};
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::chrono::system_clock::time_point written{};

  /// Only the path is set if there is no such file.
  static FileStamp of(const std::filesystem::path& path);

  bool operator==(const FileStamp&) const = default;
};

/// What to make of a last line that has no end.
enum class OpenLine { WaitForItsEnd, ReadIfWhole };

class CsvCurves {
 public:
  /// Brings `curves`, which the last call left, up to date. If rows were only added since, it reads just those.
  /// Returns a sentence for each thing that it left out. If it throws, `curves` are as they were.
  std::vector<std::string> update(const FileStamp& file, OpenLine open_line, Curves& curves);

 private:
  /// How far a file in CSVLogger's form has been read.
  struct Bookmark {
    std::uint64_t inode;
    std::uint64_t position;
    /// While the file has these bytes at its start and before `position`, it is taken for the same.
    std::string header;
    std::string last_bytes;
  };

  bool read_added_rows(const FileStamp& file, Curves& curves);

  std::optional<Bookmark> bookmark_;
};

class EventCurves {
 public:
  /// As for `CsvCurves`. `files` are in the order of their events.
  std::vector<std::string> update(const std::vector<FileStamp>& files, Curves& curves);

 private:
  bool have_only_grown(const std::vector<FileStamp>& files) const;

  std::vector<FileStamp> files_;
  std::vector<std::uint64_t> positions_;
};

}  // namespace fulgur::tool
