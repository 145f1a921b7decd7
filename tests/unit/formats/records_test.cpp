#include "formats/records.h"

#include <rapidcheck.h>

#include "loggers/csv.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::Records;
using Rows = std::vector<std::vector<std::string>>;

Rows rows_of(const Records& records) {
  Rows rows(records.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < records.width(row); ++column)
      rows[row].emplace_back(records.cell(row, column));
  }
  return rows;
}

TEST(Records, CellsAreTrimmedAndBlankRecordsLeftOutUnlessVerbatim) {
  const std::string_view text = "a , \" b \"\n\n,\n\u00A0c,\"x\"\"y\"";
  EXPECT_EQ(rows_of(Records(text, {})), (Rows{{"a", " b "}, {"c", "x\"y"}}));
  EXPECT_EQ(rows_of(Records(text, {.keeps_blank = true})), (Rows{{"a", " b "}, {"", ""}, {"c", "x\"y"}}));
  EXPECT_EQ(rows_of(Records(text, {.verbatim = true})), (Rows{{"a ", " b "}, {""}, {"", ""}, {"\u00A0c", "x\"y"}}));
}

TEST(Records, ACellKnowsItsLine) {
  const Records records("\"a\nb\",c\n\nd\n", {.first_line = 10});
  EXPECT_EQ(records.line(0, 0), 10);
  EXPECT_EQ(records.line(0, 1), 11);
  EXPECT_EQ(records.line(1), 13);
}

TEST(Records, AnOpenQuoteEndsThemExceptInTsv) {
  const Records records("a,b\n1,\"2\n3,4\n", {});
  EXPECT_EQ(rows_of(records), (Rows{{"a", "b"}}));
  EXPECT_THAT(records.problem(), HasSubstr("line 2, column 2: the quote"));
  EXPECT_EQ(rows_of(Records("1\t\"2\n3\t4\n", {.delimiter = '\t'})), (Rows{{"1", "\"2"}, {"3", "4"}}));
}

TEST(Records, OnlySpacesMayStandBetweenAQuoteAndTheDelimiter) {
  EXPECT_EQ(rows_of(Records("  \"a\"  ,b\"c\",", {})), (Rows{{"a", "b\"c\"", ""}}));
  EXPECT_EQ(rows_of(Records(" \"a\"  \"b\"", {.delimiter = ' '})), (Rows{{"", "a", "", "b"}}));
  EXPECT_THAT(Records("\"a\n\",\"b\" c\n", {}).problem(), HasSubstr("line 2, column 2: the quote"));
  EXPECT_EQ(rows_of(Records("\"a\nb\" c\td\n", {.delimiter = '\t'})), (Rows{{"\"a"}, {"b\" c", "d"}}));
}

TEST(Records, AnyCellsThatALogHoldsReadBack) {
  const auto cell = rc::gen::container<std::string>(rc::gen::elementOf(std::string("a ,;\"\r\n\t")));
  const auto row = rc::gen::nonEmpty(rc::gen::container<std::vector<std::string>>(cell));
  EXPECT_TRUE(rc::check([&] {
    const Rows rows = *rc::gen::resize(6, rc::gen::container<Rows>(row));
    const char* const ending = *rc::gen::arbitrary<bool>() ? "\n" : "\r\n";
    std::stringstream file;
    for (const auto& cells : rows) {
      for (const std::string& one : cells)
        file << detail::quoted_if_needed(one) << (&one == &cells.back() ? ending : ",");
    }
    for (const auto& cells : rows) RC_ASSERT(detail::read_record(file) == cells);
    RC_ASSERT(detail::read_record(file).empty());
  }));
}

}  // namespace
}  // namespace fulgur::test
