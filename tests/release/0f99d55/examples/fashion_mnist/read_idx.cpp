#include "read_idx.h"

#include <arpa/inet.h>
#include <memory>
#include <stdexcept>
#include <zlib.h>

namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_items = 1'000'000;

[[noreturn]] void refuse(const fs::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + ' ' + problem +
                           ". Install Debian's dataset-fashion-mnist, or download the four files from "
                           "github.com/zalandoresearch/fashion-mnist and pass their folder as --data.dir.");
}

// The header is big-endian: 0x08 for bytes, the number of dimensions, and then each one's size.
torch::Tensor read_idx(fs::path path, const std::vector<std::int64_t>& item_shape) {
  if (!fs::exists(path)) path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse(path, "can't be opened");
  const auto read = [&](void* to, std::size_t bytes) {
    if (bytes > 0 && gzfread(to, bytes, 1, file.get()) != 1) refuse(path, "is cut off or damaged");
  };
  const auto number = [&] {
    std::uint32_t big_endian = 0;
    read(&big_endian, sizeof(big_endian));
    return std::int64_t{ntohl(big_endian)};
  };

  if (number() != 0x801 + std::ssize(item_shape)) refuse(path, "is not the IDX file that its name says");
  std::vector<std::int64_t> shape{number()};
  if (shape[0] == 0 || shape[0] > most_items) refuse(path, "has no items, or more than a million");
  for (const std::int64_t size : item_shape) {
    if (shape.emplace_back(number()) != size) refuse(path, "has images that are not 28 by 28");
  }
  torch::Tensor items = torch::empty(shape, torch::kByte);
  read(items.data_ptr(), items.nbytes());
  // Only at the end does zlib look at the checksum.
  int error = Z_OK;
  if (gzgetc(file.get()) != -1 || (gzerror(file.get(), &error), error != Z_OK)) refuse(path, "is too long or damaged");
  return items;
}

}  // namespace

Images read_fashion_mnist(const fs::path& folder, const std::string& part) {
  const fs::path labels = folder / (part + "-labels-idx1-ubyte");
  Images images{read_idx(folder / (part + "-images-idx3-ubyte"), {28, 28}).unsqueeze(1),
                read_idx(labels, {}).to(torch::kLong)};
  if (images.label.size(0) != images.pixels.size(0)) refuse(labels, "doesn't have a label for each image");
  if (images.label.max().item<int>() > 9) refuse(labels, "has labels above 9");
  return images;
}
