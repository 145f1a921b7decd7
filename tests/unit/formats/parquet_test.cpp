// tests/interop/make_table_fixtures.py has the content of the files.

#include "base/input.h"
#include "unit/formats/tables.h"

namespace fulgur::test {
namespace {

std::string parquet_bytes(const std::string& name) {
  return read_file(FULGUR_TESTS "/unit/formats/files/" + name + ".parquet");
}

TableFile parquet_table(const std::string& name, const detail::TableFileOptions& options = {}) {
  return {name, parquet_bytes(name), options};
}

TEST(Parquet, EachTypeHasItsText) {
  const TableFile table = parquet_table("types");
  EXPECT_THAT(strings_in(table, "id"), ElementsAre("9007199254740993", "-9223372036854775808", "3"));
  EXPECT_THAT(strings_in(table, "count"), ElementsAre("1", "", "-3"));
  EXPECT_THAT(strings_in(table, "double"), ElementsAre("1.234", "", "2.0"));
  EXPECT_THAT(strings_in(table, "float"), ElementsAre("0.1", "1e-05", "0.1"));
  EXPECT_THAT(strings_in(table, "flag"), ElementsAre("True", "", "False"));
  EXPECT_THAT(strings_in(table, "kind"), ElementsAre("b", "é", "b"));
  EXPECT_THAT(strings_in(table, "price"), ElementsAre("1.500", "", "-12345678901234567.891"));
  EXPECT_THAT(strings_in(table, "day"), ElementsAre("2024-02-29", "", "1969-12-31"));
  EXPECT_THAT(strings_in(table, "midnight"), ElementsAre("2024-02-29", "", "1969-12-31"));
  EXPECT_THAT(strings_in(table, "moment"), ElementsAre("2024-02-29 12:30:00.250", "", "1969-12-31 00:00:00.000"));
  EXPECT_THAT(strings_in(table, "zoned"), ElementsAre("2024-02-29 00:00:00+00:00", "", "1969-12-31 00:00:00+00:00"));
  EXPECT_THAT(strings_in(table, "time"), ElementsAre("12:30:00", "", "00:00:01"));
  EXPECT_THAT(strings_in(table, "wait"), ElementsAre("1.5", "", "60.0"));
  EXPECT_THAT(strings_in(table, "uuid")[0], "00112233-4455-6677-8899-aabbccddeeff");
  EXPECT_THAT(strings_in(table, "nothing"), ElementsAre("", "", ""));
}

TEST(Parquet, NumbersAreExactAndNullsAreGaps) {
  const TableFile table = parquet_table("types", {.decimal = ',', .missing = 7});
  EXPECT_THAT(integers_in(table, "id"), ElementsAre(9007199254740993, INT64_MIN, 3));
  EXPECT_THAT(integers_in(table, "count"), ElementsAre(1, 7, -3));
  EXPECT_THAT(doubles_in(table, "double"), ElementsAre(1.234, 7, 2));
  EXPECT_THAT(doubles_in(table, "float"), ElementsAre(0.1F, 1e-5F, 0.1F));
  EXPECT_THAT(doubles_in(table, "flag"), ElementsAre(1, 7, 0));
  EXPECT_THAT(doubles_in(table, "price"), ElementsAre(1.5, 7, -12345678901234567.891));
  const std::size_t floats = table.find("float");
  EXPECT_THAT(table.labels(floats, table.classes(floats)), ElementsAre(1, 0, 1));

  EXPECT_ERROR(R"("types", row 2, column 2 ("count"): the value is missing)", table.require_filled(1));
  EXPECT_ERROR(R"(row 2, column 3 ("double"): the cell is empty)", doubles_in(parquet_table("types"), "double"));
  EXPECT_ERROR(R"("1.234" doesn't fit int64)", integers_in(table, "double"));
  EXPECT_ERROR(R"("2024-02-29" is not a number)", doubles_in(table, "day"));
}

TEST(Parquet, WhatIsNoCellIsRefusedOnlyIfItsColumnIsUsed) {
  const TableFile table = parquet_table("types");
  EXPECT_ERROR(R"(the column "tags" holds lists)", table.find("tags"));
  EXPECT_ERROR(R"(the column "point" holds objects)", table.find("point"));
  EXPECT_ERROR(R"(the column "image" holds bytes)", table.find("image"));
}

TEST(Parquet, APageThatFailsItsChecksumIsAnError) {
  std::string bytes = parquet_bytes("part");
  bytes[bytes.find("second")] = 'x';
  EXPECT_ERROR("damaged Parquet file", TableFile("t.parquet", bytes, {}));
}

TEST(Parquet, ColumnsMayNestOnlySoDeep) {
  using namespace std::string_literals;
  const auto nested = [](int groups) {
    // In Thrift: a version; a root, groups with one child each, and a column; no rows.
    std::string footer = "\x15\x02\x19\xFC"s + static_cast<char>(groups + 2) + "\x48\x01r\x15\x02\0"s;
    for (int group = 0; group < groups; ++group) footer += "\x35\0\x18\x01g\x15\x02\0"s;
    footer += "\x15\x02\x25\0\x18\x01x\0\x16\0\x19\x0C\0"s;
    detail::append_bytes(footer, static_cast<std::uint32_t>(footer.size()));
    return TableFile("t.parquet", "PAR1" + footer + "PAR1", {});
  };
  EXPECT_THAT(nested(99).named_columns(), ElementsAre("g"));
  EXPECT_ERROR("deeper than 100 levels", nested(100));
}

TEST(Parquet, AFolderIsItsPartsInTheOrderOfTheirNames) {
  const Scratch scratch;
  const auto folder = scratch / "it's [a] *";
  write_file(folder / "town=St.%20Ives/1.parquet", parquet_bytes("other_part"));
  write_file(folder / "town=St.%20Ives/0.parquet", parquet_bytes("part"));
  write_file(folder / "town=__HIVE_DEFAULT_PARTITION__/0.parquet", parquet_bytes("part"));
  write_file(folder / "_SUCCESS", "");
  write_file(folder / ".0.parquet.crc", "");
  const TableFile table(folder / "", {});
  EXPECT_THAT(table.named_columns(), ElementsAre("x", "y", "town"));
  EXPECT_THAT(doubles_in(table, "x"), ElementsAre(1, 2, 2.5, 1, 2));
  EXPECT_THAT(strings_in(table, "y"), ElementsAre("first", "second", "third", "first", "second"));
  EXPECT_THAT(strings_in(table, "town"), ElementsAre("St. Ives", "St. Ives", "St. Ives", "", ""));
  EXPECT_THAT(table.where(2, 0), HasSubstr(R"(row 1 of "town=St.%20Ives/1.parquet", column 1)"));
}

TEST(Parquet, AFolderThatIsNotOneTableIsRefused) {
  const auto read = [](const std::string& name, const std::string& content) {
    const Scratch scratch;
    write_file(scratch / "train.parquet", parquet_bytes("part"));
    write_file(scratch / name, content);
    return TableFile(scratch.path(), {});
  };
  EXPECT_ERROR(R"(part "z.parquet": it lacks the column "x")", read("z.parquet", parquet_bytes("types")));
  EXPECT_ERROR(R"(a column "z" that the parts before it lack)", read("z=1/0.parquet", parquet_bytes("part")));
  EXPECT_ERROR(R"(part "z.parquet": it is truncated)", read("z.parquet", ""));
  EXPECT_ERROR("would become one table", read("test.parquet", parquet_bytes("part")));
  EXPECT_ERROR("Delta Lake", read("_delta_log/0.json", ""));
}

}  // namespace
}  // namespace fulgur::test
