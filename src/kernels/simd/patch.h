#include "kernels/scratch.h"
#include "kernels/simd/transpose.h"

#if defined(FULGUR_SIMD_PATCH) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_PATCH
#undef FULGUR_SIMD_PATCH
#else
#define FULGUR_SIMD_PATCH
#endif

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {

/// A rectangle of pixels, each with one vector of channels in float32. It lets a kernel work across the channels of an
/// image in either format, within the cache, and with no thought of padding.
class Patch {
 public:
  /// It starts at the images' pixel (`top`, `left`), which may be outside. It covers their width. What is outside holds
  /// `padding`.
  Patch(const Tensor& images, Index top, Index left, Index rows, Index columns, float padding = 0)
      : images_(images),
        channels_(images.size(1)),
        pixels_(images.size(2) * images.size(3)),
        is_last_(!images.is_contiguous()),
        first_pixel_(std::max<Index>(top, 0) * images.size(3)),
        row_stride_(columns * lanes),
        memory_(rows * row_stride_),
        data_(memory_.data()) {
    std::fill_n(data_, rows * row_stride_, padding);
    const Index width = images.size(3);
    places_.reserve(rows * width);
    for (Index row = std::max<Index>(top, 0), end = std::min(top + rows, images.size(2)); row < end; ++row) {
      for (Index column = 0; column < width; ++column) places_.push_back(at(row - top, column - left));
    }
  }

  float* at(Index row, Index column) const { return data_ + row * row_stride_ + column * lanes; }
  Index row_stride() const { return row_stride_; }

  /// Takes the channels from `channel` on. Lanes beyond the last one are zero.
  void read(Index image, Index channel) const {
    with_type_of(images_, [&]<class T>() {
      const T* const data = reading<T>(images_) + start(image, channel);
      with_channels(channel, [&](auto channels) { get(data, channels); });
    });
  }

  /// `bias` has a number to add for each channel of the images.
  void write(Index image, Index channel, const float* bias = nullptr) const {
    with_type_of(images_, [&]<class T>() { write_as<T>(image, channel, bias); });
  }

  template <class T>
  void write_as(Index image, Index channel, const float* bias = nullptr) const {
    with_channels(channel, [&](auto channels) {
      put(writing<T>(images_) + start(image, channel), channels, bias ? load(bias + channel, channels) : all(-0.F));
    });
  }

 private:
  Index start(Index image, Index channel) const {
    return image * channels_ * pixels_ +
           (is_last_ ? first_pixel_ * channels_ + channel : channel * pixels_ + first_pixel_);
  }

  void with_channels(Index channel, const auto& code) const {
    channel + lanes <= channels_ ? code(Whole()) : code(First{channels_ - channel});
  }

  void get(const auto* data, auto channels) const {
    const std::span places(places_);
    const Index stride = is_last_ ? channels_ : pixels_;
    if (is_last_) {
      for (Index i = 0; i < std::ssize(places); ++i) store(load(data + i * stride, channels), places[i]);
      return;
    }
    for_vectors(0, std::ssize(places), [=](Index pixel, auto part) FULGUR_INLINE {
      transpose_square(
          [&](Index i)
              FULGUR_INLINE { return i < count_of(channels) ? load(data + i * stride + pixel, part) : all(0); },
          [&](Index i, Vector vector) FULGUR_INLINE {
            if (i < count_of(part)) store(vector, places[pixel + i]);
          });
    });
  }

  void put(auto* data, auto channels, Vector bias) const {
    const std::span places(places_);
    const Index stride = is_last_ ? channels_ : pixels_;
    if (is_last_) {
      for (Index i = 0; i < std::ssize(places); ++i) store(load(places[i]) + bias, data + i * stride, channels);
      return;
    }
    for_vectors(0, std::ssize(places), [=](Index pixel, auto part) FULGUR_INLINE {
      transpose_square([&](Index i)
                           FULGUR_INLINE { return i < count_of(part) ? load(places[pixel + i]) + bias : all(0); },
                       [&](Index i, Vector vector) FULGUR_INLINE {
                         if (i < count_of(channels)) store(vector, data + i * stride + pixel, part);
                       });
    });
  }

  const Tensor& images_;
  Index channels_;
  Index pixels_;
  bool is_last_;
  Index first_pixel_;
  Index row_stride_;
  Scratch memory_;
  float* data_;
  /// Of the pixels that are within the images, in their order there.
  std::vector<float*> places_;
};

struct Rows {
  Index first;
  Index count;
};

/// Goes through `images` in bands of rows that fit the cache, given that `pixels_per_row` are held for each. For a
/// band, `prepare(rows, for_each)` makes the patches. It then has `for_each` call its `work(image, channel)` for each
/// vector.
void for_patches(const Tensor& images, Index pixels_per_row, const auto& prepare) {
  const Index height = images.size(2);
  const Index vectors = divide_up(images.size(1), lanes);
  const Index rows_each = divide_up(height, divide_up(height * pixels_per_row, 2048));
  const Index grain = divide_up(elements_for_a_thread, height * pixels_per_row * lanes);
  parallel_for(images.size(0) * vectors, grain, [&](Index begin, Index end) {
    for (Index first = 0; first < height; first += rows_each) {
      prepare(Rows{first, std::min(rows_each, height - first)}, [&](const auto& work) {
        for (Index next = begin; next < end; ++next) work(next / vectors, next % vectors * lanes);
      });
    }
  });
}

/// Whether it is what patches are good for: contiguous images with enough channels to fill half a vector.
inline bool suits_patches(const Tensor& images) {
  return images.dim() == 4 && have_tuned_type(images) && images.size(1) >= 8 && images.is_contiguous() &&
         images.suggest_memory_format() == at::MemoryFormat::Contiguous;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
