#include "formats/parquet.h"

#include <algorithm>
#include <functional>
#include <map>

#include "base/messages.h"
#include "formats/extensions.h"
#include "formats/parquet_footer.h"
#include "formats/whole_file.h"

namespace fulgur::detail {
namespace {

constexpr int max_partition_levels = 32;

/// Parts of which these names stand at the start are not one table, but a data set's splits.
void refuse_splits(const std::vector<std::filesystem::path>& parts) {
  const auto first_named = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::find_if(parts, [&](const std::filesystem::path& part) {
      const std::string name = lowercase(part.filename().string());
      return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
    });
  };
  const auto training = first_named({"train"});
  const auto held_out = first_named({"dev", "eval", "test", "val"});
  if (training != parts.end() && held_out != parts.end()) {
    fail("it has both {:?} and {:?}, which would become one table. Name one file, or give each split a folder.",
         training->filename().string(), held_out->filename().string());
  }
}

/// The columns that the folders on the way to a part stand for, unless the part has them too.
void add_partitions(TypedColumns& part, const std::filesystem::path& folders) {
  const auto unescape = plugin<ParquetPlugin>().unescape;
  for (const std::filesystem::path& folder : folders) {
    const std::string_view pair = folder.native();
    const std::string name = unescape(pair.substr(0, pair.find('=')));
    const std::string value = unescape(pair.substr(pair.find('=') + 1));
    if (std::ranges::count(part.columns, name, &TypedColumn::name) > 0) continue;
    TypedColumn& column = part.columns.emplace_back();
    column.name = name;
    for (std::size_t row = 0; row < part.rows && value != "__HIVE_DEFAULT_PARTITION__"; ++row) column.add(value);
    column.pad_to(part.rows);
  }
}

void append_part(TypedColumns& table, const TypedColumns& part) {
  std::multimap<std::string_view, const TypedColumn*> unused;
  for (const TypedColumn& column : part.columns) unused.emplace(column.name, &column);
  std::uint64_t bytes_of_text = 0;
  table.rows += part.rows;
  require_table_fits(table.rows, table.columns.size());
  for (TypedColumn& column : table.columns) {
    const auto found = unused.lower_bound(column.name);
    require(found != unused.end() && found->first == column.name,
            "it lacks the column {:?} of the parts before it. Keep only the parts of one table in a folder.",
            column.name);
    column.append(*found->second);
    unused.erase(found);
    require_table_fits(0, 0, bytes_of_text += column.bytes_of_text());
  }
  if (!unused.empty()) {
    fail("it has a column {:?} that the parts before it lack. Keep only the parts of one table in a folder.",
         unused.begin()->first);
  }
}

/// Returns false at what belongs to another kind of folder: an array, an image, or a subfolder that is no partition.
bool find_parts(const std::filesystem::path& folder, int levels, std::vector<std::filesystem::path>& parts) {
  std::error_code shows_on_opening;
  for (const auto& entry : std::filesystem::directory_iterator(folder, shows_on_opening)) {
    const std::string name = entry.path().filename();
    const bool is_partition = name.find('=') != std::string::npos;
    if (name.starts_with('.') || (name.starts_with('_') && !is_partition)) continue;
    if (entry.is_directory(shows_on_opening)) {
      if (!is_partition || levels == 0 || !find_parts(entry.path(), levels - 1, parts)) return false;
    } else if (has_parquet_extension(entry.path())) {
      parts.push_back(entry.path());
    } else if (has_extension_among(entry.path(), {".jpeg", ".jpg", ".npy", ".png"})) {
      return false;
    }
  }
  // A partition that can't be listed would be missing from the table.
  return !shows_on_opening;
}

}  // namespace

bool has_parquet_extension(const std::filesystem::path& path) {
  return has_extension_among(unpacked_name(path), {".parq", ".parquet", ".pq"});
}

bool is_parquet(std::string_view bytes) {
  // A header such as "PARENT" begins alike, but text has no zeros.
  const bool has_signature = bytes.starts_with("PAR1") || bytes.starts_with("PARE") || bytes.ends_with("PAR1");
  return has_signature && bytes.find('\0') != std::string_view::npos;
}

TypedColumns read_parquet(std::string_view bytes) {
  check_parquet_footer(bytes);
  TypedColumns table = plugin<ParquetPlugin>().read(bytes);
  table.place = [](std::size_t row) { return text("row {}", row + 1); };
  return table;
}

std::vector<std::filesystem::path> parquet_parts(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> parts;
  if (!find_parts(folder, max_partition_levels, parts)) return {};
  std::ranges::sort(parts);
  return parts;
}

TypedColumns read_parquet_parts(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& parts) {
  std::error_code shows_on_opening;
  require(!std::filesystem::exists(folder / "_delta_log", shows_on_opening),
          "it is a table of Delta Lake, whose parts include deleted rows. Save the table as plain Parquet.");
  refuse_splits(parts);
  TypedColumns table;
  // Each part's name, by its first row.
  std::map<std::size_t, std::string> names;
  for (const std::filesystem::path& file : parts) {
    const std::filesystem::path name = file.lexically_relative(folder);
    names[table.rows] = name;
    try {
      TypedColumns part = read_parquet(read_whole_file(file, max_table_bytes));
      // pandas stores it only in the parts whose rows it doesn't just count.
      std::erase_if(part.columns, std::mem_fn(&TypedColumn::is_unnamed_index));
      add_partitions(part, name.parent_path());
      if (file == parts.front()) {
        table = std::move(part);
      } else {
        append_part(table, part);
      }
    } catch (const Error& error) {
      fail("at its part {:?}: {}", name.string(), error.what());
    }
  }
  table.place = [names = std::move(names)](std::size_t row) {
    const auto& [first_row, name] = *std::prev(names.upper_bound(row));
    return text("row {} of {:?}", row - first_row + 1, name);
  };
  return table;
}

}  // namespace fulgur::detail
