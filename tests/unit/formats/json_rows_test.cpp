#include <cmath>

#include "base/text.h"
#include "unit/formats/tables.h"

namespace fulgur::test {
namespace {

TableFile json_table(const std::string& content, const detail::TableFileOptions& options = {}) {
  return {"t.jsonl", content, options};
}

TEST(JsonRows, AreReadHoweverTheyAreLaidOut) {
  for (const std::string content : {
           "{\"x\":1.5,\"y\":\"a\"}\n{\"x\":-2,\"y\":\"b\"}",
           "\uFEFF{\"x\":1.5,\"y\":\"a\"}\r\n\r\n\uFEFF{\"y\":\"\\u0062\",\"x\":-2e0}\r\n",
           R"([{"x":1.5,"y":"a"},{"x":"-2","y":"b"}])",
           "[\n  {\n    \"x\": 1.5,\n    \"y\": \"a\"\n  }\n]\n[{\"x\": -2, \"y\": \"b\"}]\n",
           "{\n\t\"x\": 1.5,\n\t\"y\": \"a\"\n}\n{}\n{\"x\": null}{\"x\": -2, \"y\": \"b\"}",
           R"({"__index_level_0__":7,"x":1.5,"y":"a"} {"__index_level_0__":3,"x":-2,"y":"b"})",
       }) {
    for (const char* name : {"t.jsonl", "t.csv"}) {
      const TableFile table(name, content, {});
      EXPECT_THAT(table.named_columns(), ElementsAre("x", "y")) << content;
      EXPECT_THAT(doubles_in(table, "x"), ElementsAre(1.5, -2)) << content;
      EXPECT_THAT(strings_in(table, "y"), ElementsAre("a", "b")) << content;
    }
  }
}

TEST(JsonRows, AKeyThatARowLacksIsAGap) {
  const std::string content = "{\"x\":1}\n\n{\"y\":2,\"x\":null}\n{}\n{\"x\":NaN,\"z\":\"NaN \\\" NaN\"}";
  const TableFile table = json_table(content, {.missing = -1});
  EXPECT_THAT(doubles_in(table, "x"), ElementsAre(1, -1, -1));
  EXPECT_THAT(doubles_in(table, "y"), ElementsAre(-1, 2, -1));
  EXPECT_THAT(strings_in(table, "z"), ElementsAre("", "", "NaN \" NaN"));
  EXPECT_EQ(table.where(2, 0), R"("t.jsonl", line 5, column 1 ("x"))");
  EXPECT_EQ(json_table(content, {.keep_blank_rows = true}).size(), 4);
  EXPECT_ERROR(R"(line 3, column 1 ("x"): the cell is empty)", doubles_in(json_table(content), "x"));
}

TEST(JsonRows, ValuesKeepTheirDigits) {
  const TableFile table = json_table(R"({"id":9007199254740993,"long":123456789012345678901234,"on":true,"x":Infinity}
      {"id":-9223372036854775808,"long":18446744073709551615,"on":false,"x":-Infinity})");
  EXPECT_THAT(integers_in(table, "id"), ElementsAre(9007199254740993, INT64_MIN));
  EXPECT_THAT(strings_in(table, "long"), ElementsAre("123456789012345678901234", "18446744073709551615"));
  EXPECT_THAT(doubles_in(table, "on"), ElementsAre(1, 0));
  EXPECT_THAT(table.classes(table.find("on")), ElementsAre("False", "True"));
  EXPECT_THAT(doubles_in(table, "x"), ElementsAre(INFINITY, -INFINITY));
}

TEST(JsonRows, OnlyStringsCanHaveADecimalComma) {
  const std::string content = R"({"number":1.234,"text":"1,234"})";
  EXPECT_THAT(doubles_in(json_table(content, {.decimal = ','}), "number"), ElementsAre(1.234));
  EXPECT_THAT(doubles_in(json_table(content, {.decimal = ','}), "text"), ElementsAre(1.234));
  EXPECT_ERROR("may be 1234 or 1.234", doubles_in(json_table(content), "text"));
  EXPECT_ERROR("'.' of the column's numbers", doubles_in(json_table(R"({"x":1.5}{"x":"2,5"})"), "x"));
}

TEST(JsonRows, NestedValuesAreRefusedOnlyIfTheirColumnIsUsed) {
  const TableFile table = json_table("{\"tags\":null,\"x\":1}\n{\"tags\":[1,{\"x\":2.5}],\"x\":3,\"more\":{\"x\":[]}}");
  EXPECT_THAT(table.named_columns(), ElementsAre("tags", "x", "more"));
  EXPECT_THAT(integers_in(table, "x"), ElementsAre(1, 3));
  EXPECT_EQ(table.position("more"), 2);
  EXPECT_ERROR(R"(the column "tags" holds lists, as on line 2)", strings_in(table, "tags"));
  EXPECT_ERROR(R"(the column "more" holds objects)", doubles_in(table, "more"));
}

TEST(JsonRows, ErrorsNameTheLine) {
  EXPECT_ERROR("line 2: its JSON is truncated or damaged", json_table("{\"x\":1}\n{\"x\":2\n{\"x\":3}\n"));
  EXPECT_ERROR("unexpected end of input", json_table("[{\"x\":1},\n{\"x\":2}"));
  EXPECT_ERROR("line 1: its JSON is truncated or damaged", json_table("# Made today\n{\"x\":1}"));
  EXPECT_ERROR("UTF-8", json_table("{\"x\":\"\xE9t\xE9\"}"));
  EXPECT_ERROR("number overflow.", json_table(R"({"x":1e999})"));
  EXPECT_ERROR(R"(line 2: this row has the key "x" twice)", json_table("{\"x\":1}\n{\"x\":2,\"x\":3}"));
  EXPECT_ERROR("line 2: a single value stands where a row should", json_table("{\"x\":1}\nnull"));
  EXPECT_ERROR("line 1: a list stands where a row should", json_table("[[1,2],[3,4]]"));
  EXPECT_ERROR(R"(orient="records")", json_table(R"({"x":{"0":1,"1":2},"y":{"0":3,"1":4}})"));
  EXPECT_ERROR("it has no columns", json_table("[]"));
}

TEST(JsonRows, HaveLimits) {
  EXPECT_ERROR("deeper than 100 levels", json_table("{\"x\":" + std::string(1'000'000, '[')));
  std::string wide = "{";
  for (int key = 0; key < 100'000; ++key) wide += detail::text("\"{}\":0,", key);
  EXPECT_ERROR("more than 100000 columns", json_table(wide + "\"x\":0}"));
  wide.back() = '}';
  for (int row = 0; row < 2500; ++row) wide += "{}";
  EXPECT_ERROR("more than 250000000 cells", json_table(wide));
}

}  // namespace
}  // namespace fulgur::test
