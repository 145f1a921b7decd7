#include "formats/json_rows.h"

#include <algorithm>
#include <istream>
#include <unordered_map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr int max_row_depth = 100;

/// Python writes these three words for numbers that JSON lacks. Each gives way to a string of the same length.
void quote_non_finite(std::string& content) {
  if (content.find("NaN") == std::string::npos && content.find("Infinity") == std::string::npos) return;
  const auto replace = [&](std::size_t place, std::string_view word, std::string_view with) {
    if (content[place] == word[0] && std::string_view(content).substr(place).starts_with(word))
      content.replace(place, word.size(), with);
  };
  bool in_string = false;
  for (std::size_t i = 0; i < content.size(); ++i) {
    if (!in_string) {
      replace(i, "NaN", R"("" )");
      replace(i, "Infinity", R"("inf"   )");
      replace(i, "-Infinity", R"("-inf"   )");
    }
    if (content[i] == '"') in_string = !in_string;
    if (content[i] == '\\') ++i;
  }
}

/// The text as the parser's input, which so tells how far the parser has come.
class JsonText : public std::streambuf {
 public:
  explicit JsonText(std::string& content) : counted_(content.data()) {
    setg(content.data(), content.data(), content.data() + content.size());
  }

  /// Passes white space, and returns whether anything follows.
  bool has_more() {
    while (sgetc() == ' ' || sgetc() == '\n' || sgetc() == '\t') sbumpc();
    return gptr() < egptr();
  }

  std::uint32_t line() {
    line_ += static_cast<std::uint32_t>(std::count(std::exchange(counted_, gptr()), gptr(), '\n'));
    return line_;
  }

  /// A little of the text on both sides of the last letter that was read.
  std::string_view surroundings() const {
    constexpr std::ptrdiff_t reach = 25;
    return {gptr() - std::min(gptr() - eback(), reach),
            std::find(gptr(), gptr() + std::min(egptr() - gptr(), reach), '\n')};
  }

 private:
  char* counted_;
  std::uint32_t line_ = 1;
};

/// The cause in one of the parser's messages, which also have its own numbers, and tokens of any length.
std::string_view cause_in(std::string_view complaint) {
  const std::size_t dash = complaint.find(" - ");
  complaint.remove_prefix(dash == std::string_view::npos ? complaint.find("] ") + 2 : dash + 3);
  return complaint.substr(0, std::min(complaint.find("; last read"), complaint.find(" parsing '")));
}

/// Takes the parser's events, so that no row is ever built as a tree.
class RowCollector final : public nlohmann::json::json_sax_t {
 public:
  explicit RowCollector(JsonText& source) : source_(source) {}

  bool null() override { return add(""); }
  bool boolean(bool flag) override { return add(flag ? "True" : "False"); }
  bool number_integer(number_integer_t number) override { return add(fmt::format_int(number).c_str()); }
  bool number_unsigned(number_unsigned_t number) override { return add(fmt::format_int(number).c_str()); }
  bool string(string_t& content) override { return add(content); }
  bool binary(binary_t& /*bytes*/) override { return true; }

  /// Its digits are kept, since an integer beyond 64 bits comes here too.
  bool number_float(number_float_t /*number*/, const string_t& digits) override {
    if (depth_ == 1) columns_[column_].has_point = true;
    return add(digits);
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 0) return nest("objects");
    lines_.push_back(source_.line());
    require_table_fits(lines_.size(), columns_.size());
    depth_ = 1;
    next_column_ = 0;
    return true;
  }

  bool end_object() override {
    --depth_;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ > 0) return nest("lists");
    if (std::exchange(is_in_array_, true)) refuse_row("a list");
    return true;
  }

  bool end_array() override {
    if (depth_ > 0) return end_object();
    is_in_array_ = false;
    return true;
  }

  bool key(string_t& name) override {
    if (depth_ > 1) return true;
    // Most rows have their keys in the same order.
    const bool is_next = next_column_ < columns_.size() && columns_[next_column_].name == name;
    column_ = is_next ? next_column_ : column_named(name);
    next_column_ = column_ + 1;
    if (columns_[column_].size() == lines_.size())
      fail("line {}: this row has the key {:?} twice. Rename or remove one.", source_.line(), name.substr(0, 60));
    columns_[column_].pad_to(lines_.size() - 1);
    return true;
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    fail("line {}: its JSON is truncated or damaged near {:?}: {}. Correct or remove that row.",
         depth_ > 0 ? lines_.back() : source_.line(), source_.surroundings(), cause_in(error.what()));
  }

  TypedColumns finish() && {
    const std::size_t rows = lines_.size();
    for (TypedColumn& column : columns_) column.pad_to(rows);
    const auto place = [lines = std::move(lines_)](std::size_t row) { return text("line {}", lines[row]); };
    return {.columns = std::move(columns_), .rows = rows, .place = place};
  }

 private:
  bool add(std::string_view cell) {
    if (depth_ == 0) refuse_row("a single value");
    if (depth_ == 1) columns_[column_].add(cell);
    return true;
  }

  bool nest(std::string_view what) {
    TypedColumn& column = columns_[column_];
    if (column.unreadable.empty()) column.unreadable = text("{}, as on line {}", what, source_.line());
    add("");
    require(++depth_ <= max_row_depth, "line {}: its JSON nests deeper than {} levels, which is the limit. Flatten it.",
            lines_.back(), max_row_depth);
    return true;
  }

  [[noreturn]] void refuse_row(std::string_view what) {
    fail(R"(line {}: {} stands where a row should. Write each row as an object, such as {{"x": 1.5, "y": "a"}}.)",
         source_.line(), what);
  }

  std::size_t column_named(const std::string& name) {
    const auto [found, is_new] = by_name_.try_emplace(name, columns_.size());
    if (is_new) {
      columns_.emplace_back().name = name;
      require_table_fits(lines_.size(), columns_.size());
    }
    return found->second;
  }

  JsonText& source_;
  std::vector<TypedColumn> columns_;
  std::unordered_map<std::string, std::size_t> by_name_;
  /// Where each row starts.
  std::vector<std::uint32_t> lines_;
  /// 0 between rows, 1 among a row's cells, and more within one of them.
  int depth_ = 0;
  bool is_in_array_ = false;
  std::size_t column_ = 0;
  std::size_t next_column_ = 0;
};

}  // namespace

TypedColumns read_json_rows(std::string content) {
  quote_non_finite(content);
  JsonText source(content);
  std::istream stream(&source);
  RowCollector collector(source);
  while (source.has_more())
    nlohmann::json::sax_parse(stream, &collector, nlohmann::json::input_format_t::json, /*strict=*/false);
  TypedColumns table = std::move(collector).finish();
  const auto is_nested = [](const TypedColumn& column) { return !column.unreadable.empty(); };
  require(table.rows != 1 || table.columns.empty() || !std::ranges::all_of(table.columns, is_nested),
          R"(it is one JSON object, in place of one for each row. In pandas, save it with orient="records".)");
  return table;
}

}  // namespace fulgur::detail
