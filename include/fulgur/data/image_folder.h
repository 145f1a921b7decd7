#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/data/dataset.h>

namespace fulgur {

/// A sample of an `ImageFolder`, and a batch of them.
struct LabeledImage {
  at::Tensor image;  ///< `[3, height, width]`, `float`: red, green and blue from 0 to 1, before `mean` and `std`
  at::Tensor label;  ///< `int64`: the position of its folder in `classes()`
};

/// A size is one number or `{height, width}`. An empty one leaves that step out.
struct ImageFolderOptions {
  /// The size to cut out of the middle; one number means a square. A smaller image is padded with black.
  std::vector<std::int64_t> center_crop{};
  /// The classes in the order of their labels. Empty, they are the subfolders, sorted. Give a validation folder those
  /// of the training folder, in case it lacks one.
  std::vector<std::string> classes{};
  /// Turn a photo as its EXIF data says, as viewers do. PIL's `Image.open` doesn't.
  bool exif_orientation = true;
  /// The probability of swapping left and right.
  double horizontal_flip = 0;
  /// An image with more pixels is refused before it is decoded. PIL refuses at the same number.
  std::int64_t max_pixels = 178'956'970;
  /// What to subtract: one number, or one for each of red, green and blue.
  std::vector<double> mean{};
  /// The size to cut out at a random place; one number means a square.
  std::vector<std::int64_t> random_crop{};
  /// Cut out 8% to 100% of the image, between 3:4 and 4:3 in shape, and resize that to this size.
  std::vector<std::int64_t> random_resized_crop{};
  /// The size to scale to; one number is that of the shorter side, and keeps the shape.
  std::vector<std::int64_t> resize{};
  /// What to divide by after `mean`: one number, or one for each of red, green and blue.
  std::vector<double> std{};
};

/// The JPEG and PNG files below a folder that has a subfolder for each class. Labels and order are those of
/// torchvision's `ImageFolder`, and pixels those of PIL. Copies are cheap.
///
/// An image is resized, cropped, flipped and normalized, in that order. Random choices come from the `Draw`.
class ImageFolder : public Dataset<LabeledImage> {
 public:
  using Options = ImageFolderOptions;

  /// Lists the files, and reads none. Throws if Fulgur was built without libjpeg-turbo and libpng.
  explicit ImageFolder(const std::filesystem::path& root);
  ImageFolder(const std::filesystem::path& root, Options options);

  /// All images below `root`, in subfolders or not, as prediction needs them. They have the label -1.
  static ImageFolder unlabeled(const std::filesystem::path& root, const Options& options = {});

  std::int64_t size() const override;
  /// Throws, with the file's name, if the image is damaged or too large.
  LabeledImage get(const Draw& draw) const override;

  const std::vector<std::string>& classes() const;
  /// The file of a sample.
  std::filesystem::path path(std::int64_t index) const;
  /// The labels of all samples, as a `WeightedRandomSampler`'s weights need them.
  at::Tensor labels() const;

 private:
  struct Content;

  ImageFolder(const std::filesystem::path& root, const Options& options, bool has_labels);

  std::shared_ptr<const Content> content_;
};

}  // namespace fulgur
