#include "loggers/metrics_file.h"

#include <algorithm>
#include <fstream>
#include <utility>
#include <vector>

#include "base/checksum.h"
#include "base/messages.h"
#include "loggers/csv.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// The rows of a file that may not exist.
class RowReader {
 public:
  explicit RowReader(const fs::path& path) : path_(path), in_(path, std::ios::binary) {
    require(in_ || !fs::exists(path), "CSVLogger: can't read {:?}. Check its permissions.", path.string());
    if (in_.peek() == EOF) return;
    columns_ = read_header(in_);
    require(std::ranges::count(columns_, "step") == 1,
            "CSVLogger: can't add rows to {:?}, because its first line is not a comma-separated header with a \"step\" "
            "column. Move the file away, or choose another version.",
            path.string());
  }

  const std::vector<std::string>& columns() const { return columns_; }

  /// Whether anything but blank lines is left.
  bool has_more() {
    while (std::ranges::all_of(cells_, &std::string::empty) && in_.peek() != EOF) {
      cells_ = read_record(in_);
      require(!cells_.empty(), "CSVLogger: a row of {:?} has a stray quote. Remove it, or choose another version.",
              path_.string());
    }
    return !std::ranges::all_of(cells_, &std::string::empty);
  }

  /// After `has_more`.
  CsvRow next() {
    const std::vector<std::string> cells = std::exchange(cells_, {});
    require(cells.size() <= columns_.size(),
            "CSVLogger: a row of {:?} has more cells than the header. Move the file away, or choose another version.",
            path_.string());
    CsvRow row;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (!cells[i].empty()) row[columns_[i]] = quoted_if_needed(cells[i]);
    }
    return row;
  }

 private:
  fs::path path_;
  std::ifstream in_;
  std::vector<std::string> columns_;
  std::vector<std::string> cells_;
};

}  // namespace

void MetricsFile::Mark::add(const CsvRow& row) {
  for (const auto& [column, cell] : row)
    checksum = crc32_of(text("{}={};", column, cell), static_cast<std::uint32_t>(checksum));
  ++rows;
}

bool MetricsFile::reaches(const fs::path& path, const Mark& mark) {
  Mark found;
  for (RowReader reader(path); found.rows < mark.rows && reader.has_more();) found.add(reader.next());
  return found == mark;
}

MetricsFile::MetricsFile(fs::path path, const fs::path& source, std::int64_t rows)
    : path_(std::move(path)), journal_(path_) {
  RowReader reader(source);
  for (const std::string& column : reader.columns()) places_.emplace(column, 0);
  while (written_.rows < rows && reader.has_more()) {
    const CsvRow row = reader.next();
    journal_.append(row);
    written_.add(row);
  }
  if (source == path_ ? reader.has_more() : fs::exists(path_)) keep_superseded();
  if (!places_.empty()) rewrite();
}

void MetricsFile::append(const CsvRow& row) {
  repair();
  std::string addition;
  for (const auto& [column, cell] : row) {
    if (places_.try_emplace(column, places_.size()).second) addition += ',' + quoted_if_needed(column);
  }
  if (!addition.empty()) extend_header(addition);
  file_->write(line_of(row));
  journal_.append(row);
  written_.add(row);
}

// Writing the file again for each new column would take quadratic time. If they come that fast, the header grows in
// place, and the earlier rows stay short until `tidy`.
void MetricsFile::extend_header(const std::string& addition) {
  constexpr std::int64_t small = 4096;
  if (!file_ || file_->size() < small || file_->size() >= 2 * rewritten_size_) return rewrite();
  if (std::ssize(addition) > room_) return rewrite(std::max(header_size_, small));
  std::fstream header(path_, std::ios::binary | std::ios::in | std::ios::out);
  if (!(header.seekp(header_size_) << addition << std::flush)) return rewrite();
  header_size_ += std::ssize(addition);
  room_ -= std::ssize(addition);
}

MetricsFile::Mark MetricsFile::mark() {
  repair();
  if (file_) file_->sync();
  return written_;
}

void MetricsFile::tidy() {
  repair();
  if (!is_tidy_) rewrite();
}

void MetricsFile::rewrite(std::int64_t room) {
  std::vector<std::string> header;
  for (auto& [column, place] : places_) {
    place = header.size();
    header.push_back(quoted_if_needed(column));
  }
  std::string pending = join(header, ",");
  header_size_ = std::ssize(pending);
  pending.append(room + 1, '\n');
  replace_file(path_, [&](OutputFile& out) {
    journal_.replay([&](const CsvRow& row) {
      pending += line_of(row);
      if (pending.size() >= 1U << 16U) out.write(std::exchange(pending, {}));
    });
    out.write(pending);
  });
  file_.emplace(path_, OutputFile::Start::AtEnd);
  room_ = room;
  rewritten_size_ = file_->size();
  is_tidy_ = room == 0;
}

void MetricsFile::repair() {
  if (is_untouched()) return;
  make_folder(path_.parent_path());
  if (!holds_only_own_rows()) {
    keep_superseded();
    warn(
        "CSVLogger: {:?} was edited during the run. It has the logged rows again, and the edited file is kept beside "
        "it.",
        path_.string());
  }
  rewrite();
}

bool MetricsFile::holds_only_own_rows() try {
  RowReader reader(path_);
  bool are_own = true;
  journal_.replay([&](const CsvRow& row) { are_own = are_own && (!reader.has_more() || reader.next() == row); });
  return are_own && !reader.has_more();
} catch (const Error&) {
  return false;
}

void MetricsFile::keep_superseded() const {
  fs::copy_file(
      path_, first_free([&](int number) { return path_.parent_path() / text("metrics.superseded_{}.csv", number); }));
}

std::string MetricsFile::line_of(const CsvRow& row) const {
  std::map<std::size_t, std::string_view> cells;
  for (const auto& [column, cell] : row) cells[places_.at(column)] = cell;
  std::string line;
  std::size_t commas = 0;
  for (const auto& [place, cell] : cells) line.append(place - std::exchange(commas, place), ',').append(cell);
  return line.append(places_.size() - 1 - commas, ',') + '\n';
}

}  // namespace fulgur::detail
