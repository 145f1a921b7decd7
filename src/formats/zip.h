#pragma once

// Zip archives, as torch.save and NumPy write them. LibTorch's reader doesn't check their checksums.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/input.h"

namespace fulgur::detail {

inline constexpr std::uint64_t max_zip_records = 1'000'000;

class ZipReader {
 public:
  struct Record {
    std::string name;
    std::uint64_t size;
    std::uint64_t header;
    std::uint32_t crc;
    bool compressed;
    /// The bytes that it takes in the archive.
    std::uint64_t stored_size;
  };

  /// torch.save puts all records into one folder, whose name is of no interest.
  enum class Names { WithinFolder, Whole };

  explicit ZipReader(Input& input, Names names = Names::WithinFolder);

  /// A record by its name within the archive's one folder, or null.
  const Record* find(const std::string& name) const;

  const std::map<std::string, Record>& records() const { return records_; }
  std::size_t record_count() const { return records_.size(); }
  /// Throws if the content doesn't match the checksum.
  std::string read(const Record& record);
  /// Its two halves, for a caller that reads the `record.size` bytes itself.
  void seek_to(const Record& record);
  void verify(const Record& record, std::string_view content) const;
  /// Unpacks and verifies a compressed record. `destination` has room for `record.size` bytes.
  void inflate(const Record& record, char* destination);

 private:
  Record read_entry();

  Input& input_;
  std::map<std::string, Record> records_;
  /// torch.save can be told to leave them all 0.
  bool has_checksums_ = false;
};

class ZipWriter {
 public:
  /// `folder` comes before each record's name.
  explicit ZipWriter(Sink sink, std::string folder = "archive/") : sink_(std::move(sink)), folder_(std::move(folder)) {}

  /// The content starts at a multiple of 64 bytes, which `torch.load(mmap=True)` relies on.
  void add(const std::string& name, std::string_view content);
  /// The same for a content that comes in pieces. `fill` is called twice, first for the checksum.
  void add_pieces(const std::string& name, const std::function<void(const Sink&)>& fill);
  void finish();

 private:
  void write(std::string_view bytes);

  Sink sink_;
  std::string folder_;
  std::uint64_t position_ = 0;
  std::uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace fulgur::detail
