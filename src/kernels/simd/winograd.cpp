// Convolutions at stride 1, in tiles. Once tiles and filters are mapped to planes, what is left is one matrix product
// for each plane. For filters of 3 by 3, that takes a quarter of the multiplications.
#include <atomic>

#define HWY_TARGET_INCLUDE "kernels/simd/winograd.cpp"

#include "kernels/simd/convolution.h"
#include "kernels/simd/patch.h"
#include "kernels/simd/tilings.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Filters are mapped in blocks of so many channels by so many, which stay in the cache for their product. Each band
/// maps them anew, so it needs enough tiles to make up for that.
constexpr Index block = 64;
constexpr Index most_tiles = 128;

struct Channels {
  Index first;
  Index count;
};

/// Calls `body(part)` for each block of `channels`, as long as that returns true.
bool for_blocks(Channels channels, const auto& body) {
  for (Index done = 0; done < channels.count; done += block) {
    if (!body(Channels{channels.first + done, std::min(block, channels.count - done)})) return false;
  }
  return true;
}

/// The tiles that are worked on together: some rows of them in one image, or all in several.
struct Band {
  Index image;
  Index images;
  Rows rows;
  Index columns;

  Index tiles() const { return images * rows.count * columns; }
  Index first_tile(Index nth_image, Index row) const { return (nth_image * rows.count + row) * columns; }
};

/// With fewer bands than threads, each takes a slice of the output channels. It maps the band's tiles for itself, since
/// cores are slow to hand data to each other.
Index slice_count(const std::vector<Band>& bands, Index outputs) {
  return std::clamp<Index>(team_size() / std::ssize(bands), 1, divide_up(outputs, block / 2));
}

Channels slice_at(Index slice, Index slices, Index outputs) {
  const auto start = [&](Index index) { return std::min(divide_up(outputs, lanes) * index / slices * lanes, outputs); };
  return {start(slice), start(slice + 1) - start(slice)};
}

/// The size of equal parts that have at most `most` each.
Index evenly(Index count, Index most) { return divide_up(count, divide_up(count, std::max<Index>(most, 1))); }

/// A matrix for each plane, with rows of whole vectors.
class Planes {
 public:
  // One line more, or the planes would all compete for one set of the cache.
  Planes(Extent planes, Index rows, Index columns)
      : across_(planes.columns),
        row_stride_(round_up(columns, lanes)),
        stride_(rows * row_stride_ + 16),
        memory_(planes.area() * stride_) {}

  Matrices matrices(Index column = 0) const { return {memory_.data() + column, row_stride_, 1, stride_}; }

  /// The vectors at one place of all planes, and then those below it, or beside it.
  Rectangles down_from(Index row, Index column) const {
    return {memory_.data() + row * row_stride_ + column, across_ * stride_, stride_, row_stride_};
  }
  Rectangles along(Index row) const { return {memory_.data() + row * row_stride_, across_ * stride_, stride_, lanes}; }

 private:
  Index across_;
  Index row_stride_;
  Index stride_;
  Scratch memory_;
};

/// Sums and differences would spread NaN and infinity over a whole tile, so a pass whose results have any is given up.
/// One of a rectangle's corners has a term of each plane.
bool has_finite_corners(Rectangles results, Extent extent, Index count) {
  Vector zeros = all(0);
  for (; count > 0; --count, results.data += results.next) {
    const float* const top = results.data;
    const float* const bottom = top + (extent.rows - 1) * results.down;
    const Index right = (extent.columns - 1) * results.across;
    zeros = hn::MulAdd((load(top) + load(top + right)) + (load(bottom) + load(bottom + right)), all(0), zeros);
  }
  return sum_of(zeros) == 0;
}

void prefetch(const void* data, Index bytes) {
  for (Index offset = 0; offset < bytes; offset += 64) hwy::Prefetch(static_cast<const char*>(data) + offset);
}

class Winograd final : public ConvolutionAlgorithm {
 public:
  explicit Winograd(const Tiling& tiling) : tiling_(tiling), taps_(tiling.taps.area()) {}

  /// In multiplications for each pair of channels. Mapping a filter takes about as long as eight tiles' products.
  std::optional<Index> cost_of(const Convolution& shape) const {
    if (tiling_.taps != Extent{shape.down.filter, shape.across.filter}) return std::nullopt;
    return tiling_.planes.area() * (shape.images * tiles_in({shape.down.output(), shape.across.output()}).area() + 8);
  }

  bool forward(const Convolution& shape, const Tensor& input, const Tensor& weight, const Tensor& bias,
               const Tensor& output) const override {
    return convolve(input, {shape.down.padding, shape.across.padding}, weight, /*is_turned=*/false, bias, output);
  }

  // It is a convolution too, in which inputs and outputs change places and each filter is turned by half.
  bool to_input(const Convolution& shape, const Tensor& grad, const Tensor& weight,
                const Tensor& input_grad) const override {
    const Extent padding{shape.down.filter - 1 - shape.down.padding, shape.across.filter - 1 - shape.across.padding};
    return convolve(grad, padding, weight, /*is_turned=*/true, {}, input_grad);
  }

  bool to_weight(const Convolution& shape, const Tensor& grad, const Tensor& input,
                 const Tensor& weight_grad) const override {
    const std::vector<Band> bands = bands_of(grad);
    const Index slices = slice_count(bands, shape.outputs);
    return sum_over_parts(std::ssize(bands), share_count(std::ssize(bands), 1), slices, weight_grad,
                          [&](const Summand& summand) {
                            return sum_band(shape, grad, input, bands[summand.part],
                                            slice_at(summand.slice, slices, shape.outputs), summand);
                          });
  }

 private:
  Extent tiles_in(Extent pixels) const {
    return {divide_up(pixels.rows, tiling_.outputs.rows), divide_up(pixels.columns, tiling_.outputs.columns)};
  }

  std::vector<Band> bands_of(const Tensor& output) const {
    const Index images = output.size(0);
    const Extent tiles = tiles_in({output.size(2), output.size(3)});
    const Index count = images * tiles.area();
    const Index most = std::min(most_tiles, divide_up(count, share_count(count, most_tiles / 4)));
    const Index images_each = evenly(images, most / tiles.area());
    const Index rows_each = evenly(tiles.rows, most / tiles.columns);
    std::vector<Band> bands;
    for (Index image = 0; image < images; image += images_each) {
      for (Index row = 0; row < tiles.rows; row += rows_each)
        bands.push_back({image,
                         std::min(images_each, images - image),
                         {row, std::min(rows_each, tiles.rows - row)},
                         tiles.columns});
    }
    return bands;
  }

  /// Holds a band's tiles, each of which has the extent `tile` and starts `padding` before its outputs.
  Patch patch_for(const Tensor& images, const Band& band, Extent tile, Extent padding = {}) const {
    const Extent step = tiling_.outputs;
    return {images, band.rows.first * step.rows - padding.rows, -padding.columns,
            (band.rows.count - 1) * step.rows + tile.rows, (band.columns - 1) * step.columns + tile.columns};
  }

  Rectangles tiles_of(const Patch& patch, Index row) const {
    return {patch.at(row * tiling_.outputs.rows, 0), patch.row_stride(), lanes, tiling_.outputs.columns * lanes};
  }

  /// Gives `planes` a row for each tile.
  void map_tiles(Tiling::Map map, const Tensor& images, const Band& band, Extent tile, Extent padding,
                 Channels channels, const Planes& planes) const {
    const Patch patch = patch_for(images, band, tile, padding);
    for (Index image = 0; image < band.images; ++image) {
      for (Index channel = 0; channel < channels.count; channel += lanes) {
        patch.read(band.image + image, channels.first + channel);
        for (Index row = 0; row < band.rows.count; ++row)
          map(tiles_of(patch, row), planes.down_from(band.first_tile(image, row), channel), band.columns);
      }
    }
  }

  bool write_tiles(const Planes& planes, const Band& band, Channels channels, const Tensor& bias,
                   const Tensor& output) const {
    const Patch patch = patch_for(output, band, tiling_.outputs);
    for (Index image = 0; image < band.images; ++image) {
      for (Index channel = 0; channel < channels.count; channel += lanes) {
        for (Index row = 0; row < band.rows.count; ++row) {
          const Rectangles tiles = tiles_of(patch, row);
          tiling_.result(planes.down_from(band.first_tile(image, row), channel), tiles, band.columns);
          if (!has_finite_corners(tiles, tiling_.outputs, band.columns)) return false;
        }
        patch.write(band.image + image, channels.first + channel, reading<float>(bias));
      }
    }
    return true;
  }

  /// One filter after the other, with a vector for each tap.
  Rectangles filters_in(const Scratch& taps) const {
    return {taps.data(), tiling_.taps.columns * lanes, lanes, taps_ * lanes};
  }

  /// Gives `planes` a row for each channel that is summed over. The weights are read in the order in which they lie.
  template <class T>
  void map_filters(const T* weights, Index stride, bool is_turned, Channels from, Channels to,
                   const Planes& planes) const {
    const Index width = round_up(to.count, lanes);
    const Scratch taps(std::max(from.count * lanes, width) * taps_);
    if (width > to.count) std::fill_n(taps.data(), std::max(from.count * lanes, width) * taps_, 0);
    if (is_turned) {
      const Rectangles turned{taps.data() + (taps_ - 1) * width, -tiling_.taps.columns * width, -width, lanes};
      for (Index row = 0; row < from.count; ++row) {
        const T* const filters = weights + (from.first + row) * stride + to.first * taps_;
        prefetch(filters + 2 * stride, to.count * taps_ * sizeof(T));
        transpose(filters, taps_, taps.data(), width, to.count, taps_);
        tiling_.filter(turned, planes.along(row), width / lanes);
      }
      return;
    }
    for_vectors(0, to.count, [&](Index column, auto part) {
      transpose(weights + (to.first + column) * stride + from.first * taps_, stride, taps.data(), lanes, count_of(part),
                from.count * taps_);
      tiling_.filter(filters_in(taps), planes.down_from(0, column), from.count);
    });
  }

  /// Sets a block of `sums`, which is laid out as the weights are, or adds to it.
  bool write_filters(const Planes& planes, Channels from, Channels to, bool adds, float* sums, Index stride) const {
    const Scratch taps(from.count * taps_ * lanes);
    for (Index column = 0; column < to.count; column += lanes) {
      tiling_.filter_back(planes.down_from(0, column), filters_in(taps), from.count);
      if (!has_finite_corners(filters_in(taps), tiling_.taps, from.count)) return false;
      const auto put = adds ? transpose<Writing::Adds, float, float> : transpose<Writing::Sets, float, float>;
      put(taps.data(), lanes, sums + (to.first + column) * stride + from.first * taps_, stride, from.count * taps_,
          std::min(lanes, to.count - column));
    }
    return true;
  }

  bool convolve(const Tensor& source, Extent padding, const Tensor& weight, bool is_turned, const Tensor& bias,
                const Tensor& target) const {
    const Channels inputs{0, source.size(1)};
    const std::vector<Band> bands = bands_of(target);
    const Index slices = slice_count(bands, target.size(1));
    std::atomic<bool> is_finite = true;
    for_rows(std::ssize(bands) * slices, elements_for_a_thread, [&](Index task) {
      const Band& band = bands[task / slices];
      const Channels outputs = slice_at(task % slices, slices, target.size(1));
      const Planes tiles(tiling_.planes, band.tiles(), inputs.count);
      const Planes filters(tiling_.planes, std::min(block, inputs.count), std::min(block, outputs.count));
      const Planes sums(tiling_.planes, band.tiles(), std::min(block, outputs.count));
      map_tiles(tiling_.image, source, band, tiling_.planes, padding, inputs, tiles);
      const auto make = [&](Channels to) {
        for_blocks(inputs, [&](Channels from) {
          with_type_of(weight, [&]<class T>() {
            map_filters(reading<T>(weight), weight.size(1) * taps_, is_turned, from, to, filters);
          });
          multiply({.batch = tiling_.planes.area(),
                    .rows = band.tiles(),
                    .columns = round_up(to.count, lanes),
                    .depth = from.count,
                    .left = tiles.matrices(from.first),
                    .right = filters.matrices(),
                    .result = sums.matrices(),
                    .accumulates = from.first > 0});
          return true;
        });
        return write_tiles(sums, band, to, bias, target);
      };
      if (!for_blocks(outputs, make)) is_finite = false;
    });
    return is_finite;
  }

  bool sum_band(const Convolution& shape, const Tensor& grad, const Tensor& input, const Band& band, Channels outputs,
                const Summand& summand) const {
    const Channels inputs{0, shape.inputs};
    const Planes tiles(tiling_.planes, band.tiles(), inputs.count);
    const Planes grads(tiling_.planes, band.tiles(), std::min(block, outputs.count));
    const Planes filters(tiling_.planes, std::min(block, inputs.count), std::min(block, outputs.count));
    map_tiles(tiling_.image, input, band, tiling_.planes, {shape.down.padding, shape.across.padding}, inputs, tiles);
    return for_blocks(outputs, [&](Channels to) {
      map_tiles(tiling_.result_back, grad, band, tiling_.outputs, {}, to, grads);
      return for_blocks(inputs, [&](Channels from) {
        multiply({.batch = tiling_.planes.area(),
                  .rows = from.count,
                  .columns = round_up(to.count, lanes),
                  .depth = band.tiles(),
                  .left = tiles.matrices(from.first).transposed(),
                  .right = grads.matrices(),
                  .result = filters.matrices()});
        return write_filters(filters, from, to, summand.adds, summand.sums, inputs.count * taps_);
      });
    });
  }

  const Tiling& tiling_;
  Index taps_;
};

}  // namespace

const ConvolutionAlgorithm* winograd_for(const Convolution& shape) {
  static const auto& algorithms = *new std::vector<Winograd>(tilings().begin(), tilings().end());
  const auto fits = [](const Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && axis.padding < axis.filter;
  };
  if (shape.groups != 1 || !fits(shape.down) || !fits(shape.across) || std::min(shape.inputs, shape.outputs) < 16)
    return nullptr;
  if (shape.is_bf16 && shape.taps() != 9) return nullptr;
  const Winograd* best = nullptr;
  // Mapping the tiles eats up a gain of a quarter, and with few channels one of a half.
  const Index quarters = std::min(shape.inputs, shape.outputs) < 32 ? 2 : 3;
  Index least = shape.taps() * shape.images * shape.output_pixels() * quarters / 4;
  for (const Winograd& algorithm : algorithms) {
    if (const auto cost = algorithm.cost_of(shape); cost && *cost < least)
      std::tie(best, least) = std::pair(&algorithm, *cost);
  }
  return best;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
