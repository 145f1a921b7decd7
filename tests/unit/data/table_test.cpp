#include <cmath>

#include "support/models.h"

namespace fulgur::test {
namespace {

class Tables : public ::testing::Test {
 protected:
  Table table_of(const std::string& content, const TableOptions& options = {}) {
    write_file(scratch / "t.csv", content);
    return Table(scratch / "t.csv", options);
  }
  std::vector<double> column_x(const std::string& content, const TableOptions& options = {}) {
    return values(table_of(content, options).column("x", torch::kDouble));
  }

  Scratch scratch;
};

TEST_F(Tables, GiveColumnsByName) {
  const Table table = table_of(",id,x,y\n0,007,1.5,2\n1,\" a, \"\"b\"\"\nc\",-3e2,4\n");
  EXPECT_EQ(table.size(), 2);
  EXPECT_THAT(table.columns(), ElementsAre("id", "x", "y"));
  EXPECT_THAT(table.strings("id"), ElementsAre("007", " a, \"b\"\nc"));
  EXPECT_TRUE(table.matrix({"y", "X"}).equal(torch::tensor({{2.0, 1.5}, {4.0, -300.0}})));
  EXPECT_TRUE(table.column("y", torch::kLong).equal(torch::tensor({2, 4})));
  EXPECT_THAT(table.matrix({}).sizes(), ElementsAre(2, 0));
  EXPECT_THAT(table_of("x,y\n").matrix({"x", "y"}).sizes(), ElementsAre(0, 2));
  EXPECT_TRUE(table.has("ID"));
  EXPECT_FALSE(table.has(""));
  EXPECT_ERROR("Did you mean \"id\"?", table.column("idx"));
  EXPECT_ERROR("in columns 1 and 3", column_x("x,y,x\n1,2,3\n"));
  EXPECT_THAT(column_x("X,x\n1,2\n"), ElementsAre(2));
}

TEST_F(Tables, ReadAlikeHoweverTheyWereSaved) {
  using namespace std::string_literals;
  std::string utf16 = "\xFE\xFF";
  for (const char letter : "x\ty\r\n1234,5\t1\r\n-2\t2\r\n"s) utf16 += {'\0', letter};
  for (const std::string& content : {
           "x,y\n1234.5,1\n-2,2"s,
           "\uFEFFx,y\r\n1234.5,1\r\n-2,2\r\n\x1A"s,
           "x,y\r1234.5,1\r-2,2\r"s,
           "x,y\r\r\n1234.5,1\r\r\n-2,2\r\r\n"s,
           "x;y\n1234,5;1\n-2;2\n"s,
           "x;y\n1.234,5;1\n-2,0;2\n"s,
           "x|y\n1\u202F234,5|1\n\u22122|2\n"s,
           "x;y\n1'234.5;1\n2-;2\n"s,
           "\"x\",\"y\"\n\"1,234.50\",\"1\"\n\"(2.00)\",\"2\"\n"s,
           "x,y\n\"1234,5\",1\n-2,2\n"s,
           " x , y \n +1.2345E3 , \"1\" \n\u00A0-2,2\n"s,
           "sep=;\nx;y\n1234.5;1\n-2;2\n"s,
           "Sales, 2024;;;\n;;;\nx;y;;\n1234,5;1;;\n;;;\n-2;2\n;;;\n"s,
           "# Made today\n\ny\tx\n\"Hi\" there\t1234.5\n5\" nail\t-2\n"s,
           "x,y\n1234.5,1\n\uFEFFx,y\n-2,2\n"s,
           "x,tags\n1234.5,a;b\n-2,c;d\n"s,
           "x,Gr\xF6\xDF\n1234.5,\xE9\n-2,2\n"s,
           "x\n1234,5\n-2\n"s,
           utf16,
       }) {
    EXPECT_EQ(error_of([&] { EXPECT_THAT(column_x(content), ElementsAre(1234.5, -2)) << content; }),
              "(nothing was thrown)")
        << content;
  }
}

TEST_F(Tables, GuessNoDecimalMark) {
  EXPECT_ERROR("line 2, column 1 (\"x\"): \"1,234\" may be 1234 or 1.234", column_x("x;y\n1,234;1\n"));
  EXPECT_ERROR("may be 1.234 or 1234", column_x("x\ty\n1.234\t1\n"));
  EXPECT_ERROR("may be", column_x("x,y\n\"1,234\",1\n"));
  EXPECT_ERROR("may be", column_x("x,list\n1.234,\"1,2\"\n"));
  EXPECT_ERROR("may be", column_x("x;note\n1.234;1,5\n2;none of it\n"));
  EXPECT_THAT(column_x("x,y\n1.234,1\n"), ElementsAre(1.234));
  EXPECT_THAT(column_x("x;y\n1.234;0,5\n"), ElementsAre(1234));
  EXPECT_THAT(column_x("x;y\n1.234;0.5\n"), ElementsAre(1.234));
  EXPECT_THAT(column_x("x;y\n1,234;1\n0,123;1\n"), ElementsAre(1.234, 0.123));
  EXPECT_THAT(column_x("x;y\n1,234;1\n", {.decimal = '.'}), ElementsAre(1234));
  EXPECT_ERROR("\"2.5\" doesn't have the decimal mark ',' of \"1,5\" on line 2", column_x("x;y\n1,5;1\n2.5;1\n"));
  for (const std::string cell : {"1,23,4", "1.2.3", "1 23", "--1", "+-1", "(-1)", "-", "0x10", "12%", "$5", "1e999"})
    EXPECT_ERROR("is not a number", column_x("x;y\n" + cell + ";1\n")) << cell;
}

TEST_F(Tables, NameABadCellByLineAndColumn) {
  EXPECT_ERROR("t.csv\", line 7, column 2 (\"x\"): \"abc\" is not a number",
               column_x("Title\r\nnote,x\r\n\"two\r\nlines\",1\r\n\r\n\"two\nmore\",abc\r\n"));
  EXPECT_ERROR("line 3, column 2 (\"x\"): the cell is empty", column_x("y,x\n1,2\n3\n"));
  EXPECT_ERROR("line 3, column 3: this row has 3 cells, and the header on line 1 has 2", table_of("x,y\n1,2\n1,2,3\n"));
  EXPECT_ERROR("line 2, column 2: the quote", table_of("x,y\n1,\"open\n2,b\n"));
  EXPECT_ERROR("line 2, column 1: the quote", table_of("x,y\n\"a\"b,1\n"));
  EXPECT_ERROR("line 2, column 2 (\"y\"): \"caf\\xe9\" is not UTF-8", table_of("x,y\n1,caf\xE9\n").strings("y"));
  EXPECT_ERROR("line 4, column 1", column_x("a,b\nc,d,e\nx,y\n?,1\n", {.skip_lines = 2}));
}

TEST_F(Tables, FillMissingValuesOnlyWhenAsked) {
  const std::string content = "y,x\n1,\n1,NA\n1,nan\n1,#N/A\n1\n1,TRUE\n1,1e-999\n";
  EXPECT_THAT(column_x(content, {.missing = -1}), ElementsAre(-1, -1, -1, -1, -1, 1, 0));
  EXPECT_ERROR("\"NaN\" is a missing value", column_x("x,y\nNaN,1\n"));
  EXPECT_TRUE(std::isnan(column_x(content, {.missing = NAN})[0]));
  EXPECT_ERROR("the option missing, doesn't fit int64", table_of(content, {.missing = NAN}).column("x", torch::kLong));
}

TEST_F(Tables, KeepIntegersExactAndInRange) {
  const Table table = table_of("a,b,c,d\n9007199254740993,2.5,1e39,18446744073709551615\n9007199254740995.0,1,1,0\n");
  EXPECT_TRUE(table.column("a", torch::kLong).equal(torch::tensor({9007199254740993, 9007199254740995})));
  EXPECT_EQ(table.column("d", torch::kUInt64).data_ptr<std::uint64_t>()[0], 18446744073709551615U);
  EXPECT_ERROR("doesn't fit int32", table.column("a", torch::kInt));
  EXPECT_ERROR("doesn't fit int64", table.column("d", torch::kLong));
  EXPECT_ERROR("\"2.5\" doesn't fit int64", table.column("b", torch::kLong));
  EXPECT_ERROR("doesn't fit float16", table.column("a", torch::kHalf));
  EXPECT_ERROR("doesn't fit float32", table.column("c"));
}

TEST_F(Tables, NumberClassesAlikeAcrossFiles) {
  const Table train = table_of("kind,size\ndog,10\nNa,9\ncat,0.1\ndog,9.0\n");
  EXPECT_THAT(train.classes("kind"), ElementsAre("Na", "cat", "dog"));
  EXPECT_THAT(train.classes("size"), ElementsAre("0.1", "9", "10"));
  const Table other = table_of("kind;size\ndog;10,0\n cat ;0,10\n");
  EXPECT_THAT(values(other.labels("kind", train.classes("kind"))), ElementsAre(2, 1));
  EXPECT_THAT(values(other.labels("size", train.classes("size"))), ElementsAre(2, 0));
  EXPECT_THAT(other.classes("size"), ElementsAre("0.1", "10"));
  EXPECT_ERROR("line 3, column 1 (\"kind\"): \"cat\" is none of the classes \"dog\"", other.labels("kind", {"dog"}));
  EXPECT_ERROR("line 3, column 1 (\"x\"): \"NA\" is a missing value", table_of("x,y\n1,1\nNA,1\n").classes("x"));
  EXPECT_ERROR("the cell is empty", table_of("x,y\na,1\n,1\n").classes("x"));
}

TEST_F(Tables, HaveNoClassForAMissingValueOrForAnotherSpellingOfAnAccent) {
  for (const std::string word : {"NA", "N/A", "NaN", "None", "null"})
    EXPECT_ERROR("is a missing value", table_of("x,y\ncat,1\ndog,1\n" + word + ",1\n").classes("x"));
  const Table table = table_of("x,y\ncaf\u00e9,1\ncafe\u0301,1\n");
  EXPECT_THAT(table.classes("x"), ElementsAre("caf\u00e9"));
  EXPECT_THAT(values(table.labels("x", {"tea", "cafe\u0301"})), ElementsAre(1, 1));
}

TEST_F(Tables, PassOverTheRowNamesOfR) {
  EXPECT_THAT(column_x("\"x\",\"y\"\n\"1\",5,6\n\"2\",7,8\n"), ElementsAre(5, 7));
  EXPECT_THAT(column_x("x\ty\nMazda\t5\t6\nFiat\t7\t8\n"), ElementsAre(5, 7));
  EXPECT_ERROR("line 2", table_of("x,y\n5,5,6\n7,5,8\n"));
}

TEST_F(Tables, WarnOfLookalikeClassesAndOfATotal) {
  EXPECT_THAT(stderr_of([&] { table_of("x,y\ncat,1\nCat.,1\n").classes("x"); }), HasSubstr("\"Cat.\" and \"cat\""));
  EXPECT_THAT(stderr_of([&] { table_of("x,y\na,1\nA,1\n").classes("x"); }), IsEmpty());
  EXPECT_THAT(stderr_of([&] { table_of("id,x\na,1\nb,2\nTotal,3\n"); }), HasSubstr("line 4"));
}

TEST_F(Tables, LoseNoRowToAMissingHeader) {
  EXPECT_ERROR("line 1 has only numbers", table_of("5,1.5\n2,3\n"));
  EXPECT_THAT(column_x("5,1.5\n2,3\n", {.columns = {"y", "x"}}), ElementsAre(1.5, 3));
  EXPECT_THAT(column_x("x,y\n2,3\n", {.columns = {"y", "x"}}), ElementsAre(2));
  EXPECT_THAT(table_of("0,1,2\n5,6,7\n").columns(), ElementsAre("0", "1", "2"));
  EXPECT_THAT(table_of("x\na;b\nc\nd\n").strings("x"), ElementsAre("a;b", "c", "d"));
  EXPECT_THAT(table_of("x\n1,5\n2,5\n").strings("x"), ElementsAre("1,5", "2,5"));
}

TEST_F(Tables, NameWhatIsNoTable) {
  EXPECT_ERROR("it is empty", table_of("\n\n"));
  EXPECT_ERROR("workbook", table_of("PK\3\4"));
  EXPECT_ERROR("zero bytes", table_of({"x\0,\0y\0", 6}));
  EXPECT_ERROR("No such file", Table(scratch / "none.csv"));
  EXPECT_ERROR("it is a folder", Table(scratch.path()));
  std::filesystem::resize_file(scratch / "t.csv", 3ULL << 30U);
  EXPECT_ERROR("the limit is 2 GiB", Table(scratch / "t.csv"));
}

}  // namespace
}  // namespace fulgur::test
