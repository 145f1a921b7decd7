#include "plot/curves.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/messages.h"
#include "formats/numerals.h"
#include "formats/table_file.h"
#include "loggers/csv.h"
#include "loggers/event_file.h"
#include "loggers/summaries.h"
#include "port/port.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::require;
using detail::TableFile;
using detail::text;

constexpr std::size_t remembered_bytes = 4096;

/// All that follows in a file or a pipe.
std::string rest_of(std::ifstream& in, const FileStamp& file) {
  require(in.is_open(), "can't read {:?}. Check its permissions.", file.path.string());
  std::string bytes;
  for (std::string block(1U << 16U, '\0'); in.read(block.data(), std::ssize(block)).gcount() > 0;) {
    bytes.append(block, 0, in.gcount());
    require(std::max<std::uint64_t>(file.size, bytes.size()) <= detail::max_table_bytes,
            "{:?} is larger than the limit of {} GiB. Plot a copy with fewer rows.", file.path.string(),
            detail::max_table_bytes >> 30U);
  }
  require(!in.bad(), "can't read {:?}. Check the disk that it is on.", file.path.string());
  return bytes;
}

bool has_at(std::ifstream& in, std::uint64_t position, const std::string& expected) {
  std::string found(expected.size(), '\0');
  return in.seekg(static_cast<std::streamoff>(position)).read(found.data(), std::ssize(found)) && found == expected;
}

/// Cuts off what follows the end of the last line, and returns it.
std::string take_open_line(std::string& bytes) {
  const std::size_t start = bytes.find_last_of("\r\n") + 1;
  std::string line = bytes.substr(start);
  bytes.resize(start);
  return line;
}

std::string last_bytes_of(const std::string& bytes) {
  return bytes.substr(bytes.size() - std::min(bytes.size(), remembered_bytes));
}

std::vector<std::string> cells_of(const std::string& line) {
  std::istringstream in(line);
  return detail::read_header(in);
}

/// The first line with its end, if it is as CSVLogger writes it, and otherwise nothing.
std::string loggers_header(const std::string& bytes) {
  bool is_quoted = false;
  const auto end = std::ranges::find_if(bytes, [&](char letter) {
    is_quoted ^= letter == '"';
    return !is_quoted && (letter == '\r' || letter == '\n');
  });
  if (end == bytes.end()) return {};
  const std::string header(bytes.begin(), end + 1);
  return std::ranges::count(cells_of(header), "step") > 0 ? header : "";
}

std::vector<double> steps_in(const TableFile& csv, const fs::path& file) {
  require(csv.has("step"), R"({:?} has no header with a "step" column. Name a file that CSVLogger wrote.)",
          file.string());
  const std::size_t column = csv.find("step");
  std::vector<double> steps(csv.size(), NAN);
  for (const auto& [row, step] : csv.sparse_numbers(column)) steps[row] = step;
  for (std::size_t row = 0; row < steps.size(); ++row) {
    if (!(std::abs(steps[row]) <= 0x1p63))
      detail::fail("{}: this row has no step. Give it one, or remove it.", csv.where(row, column));
  }
  return steps;
}

struct Rows {
  Curves curves{};
  std::vector<std::string> notes{};
};

Rows rows_in(const fs::path& file, std::string bytes) {
  if (detail::trim(bytes).empty()) return {};
  detail::TableFileOptions options{.are_offered = false};
  if (!loggers_header(bytes).empty()) {
    options.delimiter = ',';
    options.skip_lines = 0;
  }
  const TableFile csv(file, std::move(bytes), options);
  const std::vector<double> steps = steps_in(csv, file);
  // Such a header's keys should still meet those of the other runs.
  const bool was_capitalised = std::ranges::count(csv.named_columns(), "step") == 0;

  Rows rows;
  for (const std::string& name : csv.named_columns()) {
    const std::size_t column = csv.find(name);
    if (column == csv.find("step")) continue;
    if (csv.is_text(column)) {
      rows.notes.push_back(text("the column {:?} of {:?} has text, and is left out.", name, file.string()));
      continue;
    }
    std::vector<Point> points;
    for (const auto& [row, value] : csv.sparse_numbers(column)) points.push_back({steps[row], value});
    const std::string key = detail::key_of_column(was_capitalised ? detail::lowercase(name) : name);
    require(points.empty() || rows.curves.try_emplace(key, std::move(points)).second,
            "{:?} has two columns for {:?}. Rename one.", file.string(), key);
  }
  return rows;
}

/// Spreadsheets save a last line without its end, but so does a logger that is in the middle of it.
Rows rows_with_open_line(const fs::path& file, const std::string& lines, const std::string& open_line) {
  if (cells_of(open_line).size() >= cells_of(loggers_header(lines)).size()) {
    try {
      return rows_in(file, lines + open_line);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if an earlier line is at fault, it throws again below.
    }
  }
  Rows rows = rows_in(file, lines);
  rows.notes.push_back(text("the last line of {:?} is half written, and is left out.", file.string()));
  return rows;
}

void extend(Curves& curves, const Curves& added) {
  for (const auto& [key, points] : added) curves[key].insert(curves[key].end(), points.begin(), points.end());
}

}  // namespace

FileStamp FileStamp::of(const fs::path& path) {
  const auto status = detail::port::status_of(path);
  if (!status) return {.path = path};
  using Clock = std::chrono::system_clock;
  return {
      .path = path,
      .inode = status->inode,
      .size = static_cast<std::uint64_t>(status->size),
      .written = Clock::time_point(std::chrono::floor<Clock::duration>(std::chrono::nanoseconds(status->modified_at)))};
}

std::vector<std::string> CsvCurves::update(const FileStamp& file, OpenLine open_line, Curves& curves) {
  if (bookmark_ && read_added_rows(file, curves)) return {};
  bookmark_.reset();
  std::ifstream in(file.path, std::ios::binary);
  std::string bytes = rest_of(in, file);
  const std::string header = loggers_header(bytes);
  const bool waits = open_line == OpenLine::WaitForItsEnd;
  const bool may_be_half_written = !header.empty() || (waits && bytes.find_first_of("\r\n") == std::string::npos);
  const std::string last_line = may_be_half_written ? take_open_line(bytes) : "";
  const Bookmark end{
      .inode = file.inode, .position = bytes.size(), .header = header, .last_bytes = last_bytes_of(bytes)};

  Rows rows = waits || detail::trim(last_line).empty() ? rows_in(file.path, std::move(bytes))
                                                       : rows_with_open_line(file.path, bytes, last_line);
  if (waits && !header.empty() && rows.notes.empty()) bookmark_ = end;
  curves = std::move(rows.curves);
  return rows.notes;
}

bool CsvCurves::read_added_rows(const FileStamp& file, Curves& curves) try {
  auto& [inode, position, header, last_bytes] = *bookmark_;
  std::ifstream in(file.path, std::ios::binary);
  if (file.inode != inode || file.size <= position || !has_at(in, 0, header) ||
      !has_at(in, position - last_bytes.size(), last_bytes))
    return false;
  std::string added = rest_of(in, file);
  take_open_line(added);
  const Rows rows = rows_in(file.path, header + added);
  if (!rows.notes.empty()) return false;
  extend(curves, rows.curves);
  position += added.size();
  last_bytes = last_bytes_of(last_bytes + added);
  return true;
} catch (const Error&) {
  return false;  // The whole file gives the error its right line.
}

bool EventCurves::have_only_grown(const std::vector<FileStamp>& files) const {
  if (files_.empty() || files.size() < files_.size()) return false;
  const FileStamp& was = files_.back();
  const FileStamp& is = files[files_.size() - 1];
  return std::equal(files_.begin(), files_.end() - 1, files.begin()) &&
         (is == was || (is.path == was.path && is.inode == was.inode && is.size > was.size));
}

std::vector<std::string> EventCurves::update(const std::vector<FileStamp>& files, Curves& curves) {
  const bool goes_on = have_only_grown(files);
  files_.clear();  // In case that reading throws.
  if (!goes_on) positions_.clear();
  positions_.resize(files.size());

  Rows rows;
  const auto add = [&](std::string_view summary, std::int64_t step) {
    for (const auto& [key, value] : detail::scalars_in(summary))
      rows.curves[key].push_back({static_cast<double>(step), value});
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!detail::read_summaries(files[i].path, add, &positions_[i]))
      rows.notes.push_back(text("{:?} is damaged, and is drawn only up to the damage.", files[i].path.string()));
  }
  if (!goes_on) curves.clear();
  extend(curves, rows.curves);
  files_ = files;
  return rows.notes;
}

}  // namespace fulgur::tool
