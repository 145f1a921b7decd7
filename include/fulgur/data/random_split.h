#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fulgur/base/amount.h>
#include <fulgur/data/dataset.h>
#include <fulgur/data/source.h>

namespace fulgur {

/// The samples of another data set that `indices` lists.
template <class Sample>
class Subset : public Dataset<Sample> {
 public:
  Subset(std::shared_ptr<const Dataset<Sample>> whole, std::vector<std::int64_t> indices)
      : whole_(std::move(whole)), indices_(std::move(indices)) {}

  std::int64_t size() const override { return std::ssize(indices_); }

  Sample get(const Draw& draw) const override {
    Draw mapped = draw;
    mapped.index = indices_.at(draw.index);
    return whole_->get(mapped);
  }

  const std::vector<std::int64_t>& indices() const { return indices_; }

 private:
  std::shared_ptr<const Dataset<Sample>> whole_;
  std::vector<std::int64_t> indices_;
};

struct RandomSplitOptions {
  /// Unset, it is the one that the call's checkpoint had, or else that of `seed_everything`, or else 0.
  /// Set it to keep one test set while the seed of the training varies.
  std::optional<std::uint64_t> seed{};
};

namespace detail {

std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size, std::span<const Amount> lengths,
                                                     const RandomSplitOptions& options);
std::vector<AnyBatch> split_rows(const AnyBatch& rows, std::span<const Amount> lengths,
                                 const RandomSplitOptions& options);

}  // namespace detail

/// Deals the samples out at random into parts that don't overlap. `lengths` are counts that add up to the number of
/// samples, or fractions that add up to 1. Rows in memory give rows, and a data set gives `Subset`s:
///
///     const auto [train, val] = fulgur::random_split(rows, {0.8, 0.2});
template <class Data, std::size_t N>
auto random_split(Data data, const Amount (&lengths)[N],  // NOLINT(modernize-avoid-c-arrays): braces deduce N
                  const RandomSplitOptions& options = {}) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    if constexpr (detail::DatasetLike<Data>) {
      using Part = Subset<typename detail::Pointee<Data>::SampleType>;
      const auto whole = detail::share(std::move(data));
      auto parts = detail::split_indices(whole->size(), lengths, options);
      return std::array<Part, N>{Part(whole, std::move(parts[I]))...};
    } else {
      const auto parts = detail::split_rows(AnyBatch(std::move(data)), lengths, options);
      return std::array<Data, N>{parts[I].template as<Data>()...};
    }
  }(std::make_index_sequence<N>());
}

}  // namespace fulgur
