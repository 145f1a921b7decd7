#include <fulgur/data/image_folder.h>

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "formats/image_codecs.h"
#include "formats/image_files.h"
#include "formats/image_steps.h"

namespace fulgur {
namespace detail {
namespace {

Extent checked_extent(std::string_view name, const std::vector<std::int64_t>& size, std::int64_t max_pixels) {
  constexpr std::int64_t longest_side = 1'000'000;
  require(size.size() <= 2 && std::ranges::min(size) >= 1 && std::ranges::max(size) <= longest_side,
          "ImageFolder: {} is {}. Set it to one number, or to height and width, from 1 to {}.", name, size,
          longest_side);
  require(size.front() * size.back() <= max_pixels, "ImageFolder: {} is {}, which is more than max_pixels, {}.", name,
          size, max_pixels);
  return {size.front(), size.back()};
}

ImageGeometry geometry_of(const ImageFolder::Options& options) {
  using Crop = ImageGeometry::Crop;
  require_at_least("ImageFolder", "max_pixels", options.max_pixels, 1);
  if (!options.resize.empty()) checked_extent("resize", options.resize, options.max_pixels);
  ImageGeometry geometry{.resize = options.resize, .crop_size = {}, .max_pixels = options.max_pixels};
  const auto consider = [&](Crop crop, std::string_view name, const std::vector<std::int64_t>& size) {
    if (size.empty()) return;
    require(geometry.crop == Crop::None,
            "ImageFolder: several of center_crop, random_crop and random_resized_crop are set. Keep one.");
    geometry.crop = crop;
    geometry.crop_size = checked_extent(name, size, options.max_pixels);
  };
  consider(Crop::Center, "center_crop", options.center_crop);
  consider(Crop::Random, "random_crop", options.random_crop);
  consider(Crop::RandomResized, "random_resized_crop", options.random_resized_crop);
  return geometry;
}

Normalizer normalizer_of(const ImageFolder::Options& options) {
  const auto suits = [](const std::vector<double>& numbers, double above) {
    const auto is_valid = [above](double number) { return std::isfinite(number) && number > above; };
    return numbers.size() != 2 && numbers.size() <= 3 && std::ranges::all_of(numbers, is_valid);
  };
  require(suits(options.mean, -HUGE_VAL), "ImageFolder: mean is {}. Give one number, or three.", options.mean);
  require(suits(options.std, 0), "ImageFolder: std is {}. Give one number above 0, or three.", options.std);
  return {options.mean, options.std};
}

}  // namespace
}  // namespace detail

struct ImageFolder::Content {
  detail::ImageGeometry geometry;
  detail::Normalizer normalizer;
  double horizontal_flip;
  bool exif_orientation;
  detail::ImageFiles files;

  const std::string& path(std::int64_t index) const {
    detail::require(index >= 0 && index < std::ssize(files.paths), "ImageFolder: there is no image {}, only {} in all.",
                    index, files.paths.size());
    return files.paths[index];
  }
};

ImageFolder::ImageFolder(const std::filesystem::path& root) : ImageFolder(root, {}) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): options are passed by value throughout
ImageFolder::ImageFolder(const std::filesystem::path& root, Options options) : ImageFolder(root, options, true) {}

ImageFolder ImageFolder::unlabeled(const std::filesystem::path& root, const Options& options) {
  return {root, options, /*has_labels=*/false};
}

ImageFolder::ImageFolder(const std::filesystem::path& root, const Options& options, bool has_labels) {
  detail::require_image_codecs();
  detail::require(options.horizontal_flip >= 0 && options.horizontal_flip <= 1,
                  "ImageFolder: horizontal_flip is {}. Set it to a probability from 0 to 1.", options.horizontal_flip);
  content_ = std::make_shared<const Content>(Content{
      detail::geometry_of(options), detail::normalizer_of(options), options.horizontal_flip, options.exif_orientation,
      detail::list_images(root, has_labels ? std::optional(options.classes) : std::nullopt)});
}

std::int64_t ImageFolder::size() const { return std::ssize(content_->files.paths); }

LabeledImage ImageFolder::get(const Draw& draw) const {
  const std::string& file = content_->path(draw.index);
  detail::Random random(draw.seed);
  const bool flipped = random.unit() < content_->horizontal_flip;
  detail::Bitmap pixels;
  try {
    pixels = content_->geometry.apply(
        detail::read_image(file, content_->geometry.max_pixels, content_->exif_orientation), random);
  } catch (const Error& error) {
    detail::fail("ImageFolder: can't use {:?}: {}", file, error.what());
  }
  at::Tensor image = at::empty({3, pixels.size().height, pixels.size().width}, at::kFloat);
  content_->normalizer.write(pixels, flipped, image.mutable_data_ptr<float>());
  return {.image = std::move(image), .label = at::scalar_tensor(content_->files.labels[draw.index], at::kLong)};
}

const std::vector<std::string>& ImageFolder::classes() const { return content_->files.classes; }

std::filesystem::path ImageFolder::path(std::int64_t index) const { return content_->path(index); }

at::Tensor ImageFolder::labels() const { return at::tensor(content_->files.labels, at::kLong); }

}  // namespace fulgur
