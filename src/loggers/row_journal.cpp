#include "loggers/row_journal.h"

#include <array>

#include "base/file.h"
#include "base/input.h"
#include "base/messages.h"
#include "base/scope.h"

namespace fulgur::detail {

RowJournal::RowJournal(const std::filesystem::path& log) : folder_(log.parent_path()) {
  const std::filesystem::path name = partial_name(log.string() + ".rows");
  file_.open(name, std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc);
  check();
  std::filesystem::remove(name);
}

void RowJournal::append(const CsvRow& row) {
  std::string bytes;
  append_bytes(bytes, static_cast<std::uint32_t>(row.size()));
  for (const auto& [column, cell] : row) {
    append_bytes(bytes, static_cast<std::uint32_t>(column.size()), static_cast<std::uint32_t>(cell.size()));
    bytes.append(column).append(cell);
  }
  file_ << bytes;
  check();
  ++rows_;
}

void RowJournal::replay(const std::function<void(const CsvRow&)>& visit) {
  file_.flush();
  check();
  Input input(file_);
  const AtExit back_to_the_end([&] { file_.seekp(0, std::ios::end); });
  for (std::int64_t number = 0; number < rows_; ++number) {
    CsvRow row;
    for (auto cells = input.read<std::uint32_t>(); cells > 0; --cells) {
      const auto [column_size, cell_size] = input.read<std::array<std::uint32_t, 2>>();
      std::string column = input.read(column_size);
      row.emplace_hint(row.end(), std::move(column), input.read(cell_size));
    }
    visit(row);
  }
}

void RowJournal::check() {
  require(file_.good(), "CSVLogger: could not write into {:?}. Check the folder's permissions and free space.",
          folder_.string());
}

}  // namespace fulgur::detail
