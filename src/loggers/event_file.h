#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "loggers/protobuf.h"

namespace fulgur::detail {

/// A new event file in a run's folder. TensorBoard reads all that it finds there, in the order of their names.
class EventFile {
 public:
  /// The start of one file, which stands for the files before it too.
  struct Mark {
    std::int64_t bytes = 0;
    std::int64_t checksum = 0;
    std::string file{};
    std::int64_t highest_step = -1;
  };

  explicit EventFile(const std::filesystem::path& folder);

  void append(const Message& summary, std::int64_t step);

  /// All events so far, which are on the disk when this returns.
  Mark mark();

  /// Whether `folder` has the events of `mark`.
  static bool reaches(const std::filesystem::path& folder, const Mark& mark);
  /// A new file in `folder` that follows the events of `mark`, which `origin` has. From another folder, they are
  /// copied. In the same one, files that have later events are kept under names that TensorBoard ignores.
  static std::unique_ptr<EventFile> resume(const std::filesystem::path& origin, const Mark& mark,
                                           const std::filesystem::path& folder);

 private:
  void write(Message event);

  Mark written_;
  OutputFile file_;
};

/// The event files in `folder`, whichever program wrote them, in the order in which they are read.
std::vector<std::filesystem::path> event_files(const std::filesystem::path& folder);

/// Visits the summaries in an event file. Returns false if it stops at a damaged record; one that the file's end cuts
/// off is still being written. Given a `position`, it starts at that byte, and moves it past each whole record.
bool read_summaries(const std::filesystem::path& file,
                    const std::function<void(std::string_view summary, std::int64_t step)>& visit,
                    std::uint64_t* position = nullptr);

}  // namespace fulgur::detail
