#include "formats/chosen_cells.h"

#include <utility>

namespace fulgur::detail {
namespace {

class ChosenCells final : public TableCells {
 public:
  ChosenCells(std::shared_ptr<const TableCells> all, std::vector<std::size_t> rows)
      : all_(std::move(all)), rows_(std::move(rows)), numbers_(all_->names().size()) {
    for (std::size_t column = 0; column < numbers_.size(); ++column) {
      const double* stored = all_->type(column).numbers;
      if (stored == nullptr) continue;
      numbers_[column].reserve(rows_.size());
      for (const std::size_t row : rows_) numbers_[column].push_back(stored[row]);
    }
  }

  std::size_t size() const override { return rows_.size(); }
  const std::vector<std::string>& names() const override { return all_->names(); }

  Type type(std::size_t column) const override {
    Type own = all_->type(column);
    if (own.numbers != nullptr) own.numbers = numbers_[column].data();
    return own;
  }

  std::string_view text_at(std::size_t row, std::size_t column) const override {
    return all_->text_at(rows_[row], column);
  }
  std::string place(std::size_t row, std::size_t column) const override { return all_->place(rows_[row], column); }
  bool has_header_line() const override { return all_->has_header_line(); }
  bool suggests_decimal_comma() const override { return all_->suggests_decimal_comma(); }
  std::size_t width_with_marks(std::size_t row) const override { return all_->width_with_marks(rows_[row]); }

 private:
  std::shared_ptr<const TableCells> all_;
  std::vector<std::size_t> rows_;
  /// For the columns that have stored numbers.
  std::vector<std::vector<double>> numbers_;
};

}  // namespace

std::shared_ptr<const TableCells> chosen_cells(std::shared_ptr<const TableCells> all, std::vector<std::size_t> rows) {
  return std::make_shared<const ChosenCells>(std::move(all), std::move(rows));
}

}  // namespace fulgur::detail
