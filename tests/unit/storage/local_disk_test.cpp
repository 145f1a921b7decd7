#include "storage/storage.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;
using ::testing::UnorderedElementsAre;

class LocalDisk : public ::testing::Test {
 protected:
  Scratch root;
  const detail::Storage& disk = detail::storage_of(root.path());
};

TEST_F(LocalDisk, AReplacementThatFailsLeavesTheEarlierFileAndNoOther) {
  const fs::path file = root / "new/folder/file";
  const std::string large(100'000, 'x');
  disk.replace(
      file,
      [&](const detail::Sink& sink) {
        for (const std::string& part : {std::string("a"), large, std::string("b")}) sink(part);
      },
      detail::Existing::Replace);
  EXPECT_ERROR("halfway", disk.replace(
                              file,
                              [&](const detail::Sink& sink) {
                                sink(large);
                                throw Error("halfway");
                              },
                              detail::Existing::Replace));
  EXPECT_ERROR("another run", disk.replace(file, [](const detail::Sink&) {}, detail::Existing::Refuse));
  std::string content;
  disk.read(file, [&](detail::Input& input) { content = input.read(input.size()); });
  EXPECT_EQ(content, "a" + large + "b");
  EXPECT_THAT(disk.list(root.path(), 9), ElementsAre(file));
}

TEST_F(LocalDisk, ALockKeepsOthersOutAndLeavesNoEmptyFolder) {
  using detail::Sharing;
  auto first = disk.lock(root / "a/b", Sharing::Shared);
  EXPECT_NE(disk.lock(root / "a/b", Sharing::Shared), nullptr);
  EXPECT_EQ(disk.lock(root / "a/b", Sharing::Exclusive), nullptr);
  first.reset();
  EXPECT_TRUE(fs::is_empty(root.path()));
  first = disk.lock(root / "a/b", Sharing::Exclusive);
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(disk.lock(root / "a/b", Sharing::Shared), nullptr);
}

TEST_F(LocalDisk, ARevisionTellsAFileFromItsCopyAndFromItsNextVersion) {
  write_file(root / "file", "one");
  const std::string first = disk.revision(root / "file");
  fs::copy_file(root / "file", root / "copy");
  fs::last_write_time(root / "copy", fs::last_write_time(root / "file"));
  EXPECT_EQ(disk.modified_at(root / "copy"), disk.modified_at(root / "file"));
  EXPECT_NE(disk.revision(root / "copy"), first);
  EXPECT_EQ(disk.revision(root / "file"), first);
  write_file(root / "file", "other");
  EXPECT_NE(disk.revision(root / "file"), first);
  EXPECT_EQ(disk.revision(root / "missing"), "");
}

TEST_F(LocalDisk, ListsFilesDownToADepth) {
  for (const char* name : {"a", "b/c", "b/d/e"}) write_file(root / name, "");
  EXPECT_THAT(disk.list(root.path(), 0), ElementsAre(root / "a"));
  EXPECT_THAT(disk.list(root.path(), 1), UnorderedElementsAre(root / "a", root / "b/c"));
  EXPECT_THAT(disk.list(root / "missing", 1), IsEmpty());
}

TEST_F(LocalDisk, RemovesWhatItCanAndWarnsOfTheRest) {
  for (const char* name : {"folder/file", "file"}) write_file(root / name, "");
  const std::string said = stderr_of([&] { detail::remove_files({root / "folder", root / "missing", root / "file"}); });
  EXPECT_THAT(said, AllOf(HasSubstr("could not delete"), HasSubstr("folder"), Not(HasSubstr("missing"))));
  EXPECT_FALSE(disk.exists(root / "file"));
}

}  // namespace
}  // namespace fulgur::test
