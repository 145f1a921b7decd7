#include "formats/table_formats.h"

#include "base/checksum.h"
#include "base/input.h"
#include "formats/gzip.h"
#include "unit/formats/tables.h"

namespace fulgur::test {
namespace {

using namespace std::string_literals;

/// One member with one block, which is stored as it is.
std::string gzip_member(const std::string& content) {
  const auto size = static_cast<std::uint16_t>(content.size());
  std::string member = "\x1F\x8B\x08\0\0\0\0\0\0\x03\x01"s;
  detail::append_bytes(member, size, static_cast<std::uint16_t>(~size));
  member += content;
  detail::append_bytes(member, detail::crc32_of(content), std::uint32_t{size});
  return member;
}

TEST(TableFormats, GzipIsUnpackedWhateverTheName) {
  for (const std::string& content : {
           gzip_member("\uFEFFx\ty\r\n1,5\t2\r\n3\t4\r\n"),
           gzip_member("x,y\n1") + gzip_member("") + gzip_member(".5,2\n3,4") + std::string(100, '\0'),
           gzip_member("x,y\n1.5,2\n") + gzip_member("x,y\n3,4\n"),
           gzip_member(R"({"x":1.5})") + gzip_member(R"({"x":3})"),
           "x,y\n1.5,2\n3,4\n"s,
       }) {
    for (const char* name : {"t.csv.gz", "t.csv", "t.jsonl.gz", "t.parquet"})
      EXPECT_THAT(doubles_in(TableFile(name, content, {}), "x"), ElementsAre(1.5, 3)) << name;
  }
}

TEST(TableFormats, NoPartOfADamagedGzipFileIsRead) {
  const std::string first = gzip_member("x,y\n1,2\n");
  const std::string whole = first + gzip_member("3,4\n");
  for (std::size_t size = 2; size < whole.size(); ++size) {
    if (size != first.size()) EXPECT_ERROR("truncated or damaged", TableFile("t.csv.gz", whole.substr(0, size), {}));
  }
  std::string changed = whole;
  changed[changed.rfind('3')] = '5';
  EXPECT_ERROR("damaged after byte 31", TableFile("t.csv.gz", changed, {}));
  EXPECT_ERROR("truncated or damaged", TableFile("t.csv.gz", whole + "5,6\n", {}));
  EXPECT_ERROR("which is the limit", detail::gunzip(whole, 11));
  EXPECT_EQ(detail::gunzip(whole, 12).size(), 12);
}

TEST(TableFormats, AHeaderMayLookLikeAnotherFormat) {
  for (const std::string name : {"PAR1", "PARENT", "[id]", "{id}", "ARROW1"})
    EXPECT_THAT(doubles_in(TableFile("t.csv", name + ",y\n1,2\n", {}), name), ElementsAre(1));
  EXPECT_EQ(TableFile("t.tsv", "{\"a\":1}\t2\n", {.columns = {"note", "x"}}).size(), 1);
}

TEST(TableFormats, OthersAreNamed) {
  const auto read = [](const std::string& content) { return TableFile("t.csv", content, {}); };
  EXPECT_ERROR("gzip twice", read(gzip_member(gzip_member("x\n1\n"))));
  EXPECT_ERROR("a tar archive", read(gzip_member(std::string(257, 'a') + "ustar\0"s)));
  EXPECT_ERROR("compressed with bzip2", read("BZh91AY&SY"));
  EXPECT_ERROR("a Feather file", read("ARROW1\0\0"s));
  EXPECT_ERROR("git lfs pull", read("version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_ERROR("lacks the end of a Parquet file", read("PAR1\x15\0"s));
  EXPECT_ERROR("encrypted", read("PARE\0PARE"s));
}

TEST(TableFormats, ATableIsKnownByItsNameOrAsParquet) {
  for (const char* name : {"a.CSV", "a.tsv.gz", "a.jsonl.GZ", "a.json", "a.parquet.gzip", "a.gz", "a.csv.zst"})
    EXPECT_TRUE(detail::is_table_file(name)) << name;
  for (const char* name : {"a.npz", "a.npy.gz", "a", "a.zip", "model.safetensors.index.json"})
    EXPECT_FALSE(detail::is_table_file(name)) << name;

  const Scratch scratch;
  write_file(scratch / "000000_0", "PAR1");
  EXPECT_TRUE(detail::is_table_file(scratch / "000000_0"));
  EXPECT_FALSE(detail::is_table_file(scratch.path()));
  write_file(scratch / "year=2024/0.parquet", "");
  write_file(scratch / "_temporary/0.png", "");
  EXPECT_TRUE(detail::is_table_file(scratch.path()));
  for (const char* other : {"x.npy", "cat.png", "cats/0.png"}) {
    write_file(scratch / other, "");
    EXPECT_FALSE(detail::is_table_file(scratch.path())) << other;
    std::filesystem::remove(scratch / other);
  }
}

}  // namespace
}  // namespace fulgur::test
