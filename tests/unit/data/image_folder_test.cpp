// tests/interop/test_images.py compares the pixels with PIL's.

#include <set>

#include "loggers/png.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

class ImageFolders : public ::testing::Test {
 protected:
  /// A pixel's red is its column, and its green its row.
  void add_image(const std::string& name, int height = 4, int width = 6) {
    std::string pixels;
    for (int i = 0; i < height * width; ++i)
      pixels += {static_cast<char>(i % width), static_cast<char>(i / width), '\0'};
    write_file(
        scratch / name,
        detail::encode_png({.bytes = {pixels.begin(), pixels.end()}, .channels = 3, .height = height, .width = width}));
  }
  ImageFolder folder(const ImageFolder::Options& options = {}) { return {scratch.path(), options}; }
  static torch::Tensor bytes_drawn(const ImageFolder& images, std::uint64_t seed) {
    return images.get({.seed = seed}).image.mul(255).round();
  }

  Scratch scratch;
};

TEST_F(ImageFolders, HaveAClassForEachSubfolderAndPassOverLitter) {
  for (const char* name : {"dog/b.PNG", "dog/a.png", "cat/young/z.jpeg", "cat/._z.png", ".ipynb_checkpoints/a.png",
                           "__MACOSX/cat/a.png", "cat/notes.txt"})
    add_image(name);
  const ImageFolder images = folder();
  EXPECT_THAT(images.classes(), ElementsAre("cat", "dog"));
  EXPECT_THAT(values(images.labels()), ElementsAre(0, 1, 1));
  EXPECT_EQ(images.path(1), scratch / "dog/a.png");
  EXPECT_THAT(values(folder({.classes = {"dog", "bird", "cat"}}).labels()), ElementsAre(0, 0, 2));
  const DataLoader<LabeledImage> loader(images, {.batch_size = 3, .num_workers = 2});
  for (const LabeledImage& batch : loader.epoch(0)) {
    EXPECT_THAT(batch.image.sizes(), ElementsAre(3, 3, 4, 6));
    EXPECT_TRUE(batch.label.equal(images.labels()));
  }
}

TEST_F(ImageFolders, DropNoImage) {
  for (const char* name : {"cat/a.png", "loose.png"}) add_image(name);
  EXPECT_ERROR("loose.png\" is in no class's folder", folder());
  EXPECT_EQ(ImageFolder::unlabeled(scratch.path()).size(), 2);
  std::filesystem::rename(scratch / "loose.png", scratch / "cat/c.webp");
  EXPECT_ERROR("c.webp\" is neither JPEG nor PNG", folder());
}

TEST_F(ImageFolders, TakeBothSpellingsOfAnAccentForOneClass) {
  for (const char* name : {"caf\u00e9/a.png", "cafe\u0301/b.png", "tea/a.png"}) add_image(name);
  EXPECT_THAT(folder().classes(), ElementsAre("caf\u00e9", "tea"));
  EXPECT_THAT(values(folder().labels()), ElementsAre(0, 0, 1));
}

TEST_F(ImageFolders, CropAndFlipAnywhereAsTheDrawSays) {
  add_image("a/a.png");
  const torch::Tensor whole = bytes_drawn(folder(), 0);
  const ImageFolder images = folder({.horizontal_flip = 0.25, .random_crop = {3, 4}});
  std::set<std::pair<int, int>> corners;
  int flips = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const torch::Tensor image = bytes_drawn(images, seed);
    ASSERT_TRUE(image.equal(bytes_drawn(images, seed)));
    const int top = image[1].min().item<int>();
    const int left = image[0].min().item<int>();
    const torch::Tensor part = whole.narrow(1, top, 3).narrow(2, left, 4);
    ASSERT_TRUE(image.equal(part) || image.equal(part.flip(2)));
    corners.emplace(top, left);
    flips += image.equal(part) ? 0 : 1;
  }
  EXPECT_EQ(corners.size(), 6);
  EXPECT_NEAR(flips, 100, 30);
}

TEST_F(ImageFolders, CutPartsOfManySizesAndShapes) {
  add_image("a/a.png", 100, 100);
  const ImageFolder images = folder({.random_resized_crop = {120}});
  std::set<double> areas;
  std::set<double> aspects;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const torch::Tensor image = bytes_drawn(images, seed);
    ASSERT_THAT(image.sizes(), ElementsAre(3, 120, 120));
    const auto sides = values(image.amax({1, 2}) - image.amin({1, 2}) + 1);
    areas.insert(sides[0] * sides[1] / 10'000);
    aspects.insert(sides[0] / sides[1]);
  }
  EXPECT_NEAR(*areas.begin(), 0.09, 0.015);
  EXPECT_GT(*areas.rbegin(), 0.9);
  EXPECT_NEAR(*aspects.begin(), 3.0 / 4, 0.04);
  EXPECT_NEAR(*aspects.rbegin(), 4.0 / 3, 0.05);

  // No part of such a strip has both the area and the shape, so its middle is taken.
  add_image("a/a.png", 6, 200);
  const torch::Tensor columns = bytes_drawn(images, 0)[0];
  EXPECT_THAT(values(torch::stack({columns.min(), columns.max()})), ElementsAre(96, 103));
}

TEST_F(ImageFolders, NameWhatIsWrong) {
  EXPECT_ERROR("No such file", ImageFolder(scratch / "none"));
  EXPECT_ERROR("no subfolders", folder());
  add_image("a/a.png");
  EXPECT_ERROR("is none of the classes", folder({.classes = {"b"}}));
  EXPECT_ERROR("resize is [0]", folder({.resize = {0}}));
  EXPECT_ERROR("std is [0]", folder({.std = {0}}));
  EXPECT_ERROR("mean is [1, 2]", folder({.mean = {1, 2}}));
  EXPECT_ERROR("horizontal_flip is 50", folder({.horizontal_flip = 50}));
  EXPECT_ERROR("Keep one", folder({.center_crop = {2}, .random_crop = {2}}));
  EXPECT_ERROR("a.png\": it is 6 pixels wide and 4 high, and random_crop", folder({.random_crop = {5}}).get({}));
  EXPECT_ERROR("a.png\": it is 6 pixels wide and 4 high, and max_pixels", folder({.max_pixels = 23}).get({}));
  EXPECT_ERROR("a.png\": resized", folder({.max_pixels = 100, .resize = {10}}).get({}));
  EXPECT_ERROR("no image 1", folder().get({.index = 1}));
  std::filesystem::resize_file(scratch / "a/a.png", 50);
  EXPECT_ERROR("a.png\": it is damaged", folder().get({}));
  std::filesystem::create_directory(scratch / "b");
  EXPECT_ERROR("b\" has no .jpg", folder());
  std::filesystem::create_directory_symlink(scratch.path(), scratch / "a/circle");
  EXPECT_ERROR("circle", folder());
}

}  // namespace
}  // namespace fulgur::test
