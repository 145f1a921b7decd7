// The maps are those of Toom and Cook: a filter is a polynomial, and its planes are its values at some points.
#define HWY_TARGET_INCLUDE "kernels/simd/tilings.cpp"
#include "kernels/simd/tilings.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

template <Index Count>
using Line = std::array<Vector, Count>;

/// The points are 0, each of these with both signs, and infinity. They round less than whole numbers would.
template <Index Planes>
constexpr std::array<double, Planes / 2 - 1> points{1};
template <>
constexpr std::array points<6>{0.625, 1.5};
template <>
constexpr std::array points<8>{0.5, 1., 2.};

/// The coefficients of the product of `y - q * q` over the points, without the one that is `left_out`.
template <Index Planes>
constexpr std::array<double, Planes / 2> vanishing(double left_out) {
  std::array<double, Planes / 2> coefficients{1};
  for (const double q : points<Planes>) {
    if (q == left_out) continue;
    for (Index k = Planes / 2 - 1; k >= 0; --k)
      coefficients[k] = (k > 0 ? coefficients[k - 1] : 0) - q * q * coefficients[k];
  }
  return coefficients;
}

/// One over the product of a point's differences from the others.
template <Index Planes>
constexpr double weight_at(double point) {
  double product = point == 0 ? 1 : 2 * point * point;
  for (const double q : points<Planes>) product *= q == point ? 1 : point * point - q * q;
  return 1 / product;
}

constexpr double power(double base, Index exponent) { return exponent == 0 ? 1 : base * power(base, exponent - 1); }

/// `factor * vector + other`
HWY_INLINE Vector fma(double factor, Vector vector, Vector other) {
  return hn::MulAdd(all(static_cast<float>(factor)), vector, other);
}

/// The sum of `factor(k) * term(k)`. The compiler works out the factors, and drops a first one that is 1.
template <Index Count>
HWY_INLINE Vector weighted_sum(const auto& factor, const auto& term) {
  Vector sum = all(static_cast<float>(factor(0))) * term(0);
  unrolled<Count - 1>([&](Index k) FULGUR_INLINE { sum = fma(factor(k + 1), term(k + 1), sum); });
  return sum;
}

/// A pair of opposite points shares the even terms of a sum, and the odd ones but for their sign.
template <Index Planes>
struct ToomCook {
  static constexpr Index pairs = Planes / 2 - 1;
  static constexpr auto at = points<Planes>;

  static HWY_INLINE Line<Planes> image(const Line<Planes>& x) {
    // From the highest power down, whose coefficient is 1.
    const auto sum = [&]<Index Count>(const std::array<double, Planes / 2>& coefficients, Index first) FULGUR_INLINE {
      return weighted_sum<Count>([&](Index k) FULGUR_INLINE { return coefficients[Count - 1 - k]; },
                                 [&](Index k) FULGUR_INLINE { return x[first + 2 * (Count - 1 - k)]; });
    };
    Line<Planes> planes;
    constexpr auto everywhere = vanishing<Planes>(0);
    planes.front() = sum.template operator()<pairs + 1>(everywhere, 0);
    planes.back() = sum.template operator()<pairs + 1>(everywhere, 1);
    unrolled<pairs>([&](auto p) FULGUR_INLINE {
      constexpr auto elsewhere = vanishing<Planes>(at[p]);
      const Vector odd = sum.template operator()<pairs>(elsewhere, 1);
      const Vector even = sum.template operator()<pairs>(elsewhere, 2);
      planes[1 + 2 * p] = fma(at[p], odd, even);
      planes[2 + 2 * p] = fma(-at[p], odd, even);
    });
    return planes;
  }

  /// A polynomial's values. Those of a filter are `Weighted`, which is the division that interpolating needs.
  template <Index Terms, bool Weighted>
  static HWY_INLINE Line<Planes> values(const Line<Terms>& c) {
    Line<Planes> planes;
    planes.front() = all(static_cast<float>(scales<Weighted>.back())) * c.front();
    planes.back() = c.back();
    unrolled<pairs>([&](auto p) FULGUR_INLINE {
      constexpr double scale = scales<Weighted>[p];
      const Vector even =
          weighted_sum<(Terms + 1) / 2>([](Index k) FULGUR_INLINE { return scale * powers[decltype(p)()][2 * k]; },
                                        [&](Index k) FULGUR_INLINE { return c[2 * k]; });
      const Vector odd = weighted_sum<Terms / 2>([](Index k) FULGUR_INLINE { return powers[decltype(p)()][2 * k]; },
                                                 [&](Index k) FULGUR_INLINE { return c[2 * k + 1]; });
      planes[1 + 2 * p] = fma(scale * at[p], odd, even);
      planes[2 + 2 * p] = fma(-scale * at[p], odd, even);
    });
    return planes;
  }

  template <Index Terms, bool Weighted>
  static HWY_INLINE Line<Terms> values_back(const Line<Planes>& planes) {
    Line<Terms> c;
    unrolled<Terms>([&](Index k) FULGUR_INLINE {
      c[k] = weighted_sum<pairs>([&](Index p) FULGUR_INLINE { return scales<Weighted>[p] * powers[p][k]; },
                                 [&](Index p) FULGUR_INLINE {
                                   return k % 2 == 0 ? planes[1 + 2 * p] + planes[2 + 2 * p]
                                                     : planes[1 + 2 * p] - planes[2 + 2 * p];
                                 });
    });
    c.front() = fma(scales<Weighted>.back(), planes.front(), c.front());
    c.back() += planes.back();
    return c;
  }

 private:
  /// For each pair, and then for 0.
  template <bool Weighted>
  static constexpr auto scales = [] {
    std::array<double, pairs + 1> each{};
    for (Index p = 0; p <= pairs; ++p) each[p] = Weighted ? weight_at<Planes>(p < pairs ? at[p] : 0) : 1;
    return each;
  }();
  static constexpr auto powers = [] {
    std::array<std::array<double, Planes>, pairs> each{};
    for (Index k = 0; k < pairs * Planes; ++k) each[k / Planes][k % Planes] = power(at[k / Planes], k % Planes);
    return each;
  }();
};

/// `Map` takes `From` vectors to `To`. In one dimension, a rectangle has a single row.
template <Index Dims, Index From, Index To, Line<To> (*Map)(const Line<From>&)>
void apply(Rectangles from, Rectangles to, Index count) {
  for (; count > 0; --count, from.data += from.next, to.data += to.next) {
    std::array<Line<From>, Dims == 2 ? To : 1> rows;
    unrolled<From>([&](Index j) FULGUR_INLINE {
      if constexpr (Dims == 2) {
        Line<From> column;
        unrolled<From>([&](Index i) FULGUR_INLINE { column[i] = load(from.data + i * from.down + j * from.across); });
        const Line<To> mapped = Map(column);
        unrolled<To>([&](Index i) FULGUR_INLINE { rows[i][j] = mapped[i]; });
      } else {
        rows[0][j] = load(from.data + j * from.across);
      }
    });
    unrolled<(Dims == 2 ? To : 1)>([&](Index i) FULGUR_INLINE {
      const Line<To> mapped = Map(rows[i]);
      unrolled<To>([&](Index j) FULGUR_INLINE { store(mapped[j], to.data + i * to.down + j * to.across); });
    });
  }
}

template <Index Dims, Index Outputs, Index Taps>
constexpr Tiling tiling() {
  constexpr Index planes = Outputs + Taps - 1;
  using Maps = ToomCook<planes>;
  const auto extent = [](Index side) { return Extent{Dims == 2 ? side : 1, side}; };
  return {.taps = extent(Taps),
          .outputs = extent(Outputs),
          .planes = extent(planes),
          .image = apply<Dims, planes, planes, Maps::image>,
          .filter = apply<Dims, Taps, planes, Maps::template values<Taps, true>>,
          .result = apply<Dims, planes, Outputs, Maps::template values_back<Outputs, false>>,
          .result_back = apply<Dims, Outputs, planes, Maps::template values<Outputs, false>>,
          .filter_back = apply<Dims, planes, Taps, Maps::template values_back<Taps, true>>};
}

}  // namespace

// Eight planes along both dimensions would round too much.
std::span<const Tiling> tilings() {
  static constexpr std::array all{tiling<2, 2, 3>(), tiling<2, 4, 3>(), tiling<2, 2, 5>(),
                                  tiling<1, 6, 3>(), tiling<1, 4, 5>(), tiling<1, 2, 7>()};
  return all;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
