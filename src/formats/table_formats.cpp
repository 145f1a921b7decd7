#include "formats/table_formats.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "base/messages.h"
#include "formats/csv_layout.h"
#include "formats/extensions.h"
#include "formats/gzip.h"
#include "formats/json_rows.h"
#include "formats/parquet.h"
#include "formats/unicode.h"
#include "formats/whole_file.h"

namespace fulgur::detail {
namespace {

using namespace std::string_view_literals;

bool has_json_extension(const std::filesystem::path& name) {
  return has_extension_among(name, {".json", ".jsonl", ".jsonlines", ".ndjson"});
}

void refuse_other_formats(std::string_view bytes) {
  struct Signature {
    std::string_view bytes;
    std::string_view complaint;
    std::size_t offset = 0;
  };
  constexpr std::string_view workbook = "a workbook or a zip archive. Save the sheet as CSV, or unpack it";
  constexpr std::string_view tar = "a tar archive. Unpack it first";
  constexpr auto signatures = std::to_array<Signature>({
      {"PK\3\4", workbook},
      {"\xD0\xCF\x11\xE0", workbook},
      {"ustar\0"sv, tar, 257},
      {"ustar  \0"sv, tar, 257},
      {"\x1F\x8B", "compressed with gzip twice. Unpack it once"},
      {"1AY&SY", "compressed with bzip2. Unpack it, or compress it with gzip", 4},
      {"\xFD\x37zXZ", "compressed with xz. Unpack it, or compress it with gzip"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd. Unpack it, or compress it with gzip"},
      {"ARROW1\0"sv, "a Feather file. Save it as Parquet"},
      {"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull` to get the file"},
  });
  for (const auto& [signature, complaint, offset] : signatures)
    require(!bytes.substr(std::min(offset, bytes.size())).starts_with(signature), "it is {}.", complaint);
}

void unify_line_ends(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  for (std::size_t start = kept; start < text.size();) {
    text[start] = '\n';
    if (text[start + 1] == '\n') ++start;
    const std::size_t end = std::min(text.find('\r', start), text.size());
    std::memmove(&text[kept], &text[start], end - start);
    kept += end - start;
    start = end;
  }
  text.resize(kept);
}

/// UTF-8 without a byte order mark, with "\n" at the ends of lines.
std::string as_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) bytes = from_utf16(bytes, bytes[0] == '\xFE');
  require(bytes.find('\0') == std::string::npos,
          "it has zero bytes, and is neither Parquet nor UTF-16 with a byte order mark. Save it as CSV in UTF-8.");
  if (bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
  if (bytes.ends_with('\x1A')) bytes.pop_back();  // The end of a file, to DOS and Windows' `copy`
  unify_line_ends(bytes);
  return bytes;
}

/// A header may start with a bracket too, as "[id]" does. So without the extension, it takes the start of a key.
bool is_json(std::string_view content, const std::filesystem::path& path, const TableFileOptions& options) {
  const auto passes = [&](char letter) {
    content.remove_prefix(std::min(content.find_first_not_of(" \t\n"), content.size()));
    if (!content.starts_with(letter)) return false;
    content.remove_prefix(1);
    return true;
  };
  if (has_json_extension(unpacked_name(path))) return passes('[') || content.find('{') != std::string_view::npos;
  if (options.delimiter || !options.columns.empty()) return false;
  passes('[');
  return passes('{') && passes('"');
}

}  // namespace

bool is_table_file(const std::filesystem::path& path) {
  std::error_code shows_on_opening;
  if (std::filesystem::is_directory(path, shows_on_opening)) return !parquet_parts(path).empty();
  const std::filesystem::path name = unpacked_name(path);
  // The index of a sharded safetensors file.
  if (name.native().ends_with(".index.json")) return false;
  if (has_extension_among(name, {".csv", ".tab", ".tsv", ".txt"}) || has_json_extension(name) ||
      has_parquet_extension(name) || (!name.has_extension() && has_extension_among(path, {".gz", ".gzip"})))
    return true;
  std::string start(4, '\0');
  if (std::filesystem::is_regular_file(path, shows_on_opening)) std::ifstream(path).read(start.data(), 4);
  return start == "PAR1";
}

std::unique_ptr<TableCells> read_cells(const std::filesystem::path& path, std::optional<std::string> bytes,
                                       const TableFileOptions& options) {
  if (std::error_code shows_on_opening; !bytes && std::filesystem::is_directory(path, shows_on_opening)) {
    const std::vector<std::filesystem::path> parts = parquet_parts(path);
    require(!parts.empty(), "it is a folder, and not one of Parquet files alone. Name a file in it.");
    return cells_of(read_parquet_parts(path, parts), options);
  }
  std::string content = bytes ? *std::move(bytes) : read_whole_file(path, max_table_bytes);
  if (is_gzip(content)) content = gunzip(content, max_table_bytes);
  if (is_parquet(content)) return cells_of(read_parquet(content), options);
  refuse_other_formats(content);
  content = as_text(std::move(content));
  if (is_json(content, path, options)) return cells_of(read_json_rows(std::move(content)), options);
  return read_csv(std::move(content), options);
}

}  // namespace fulgur::detail
