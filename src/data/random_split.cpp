#include <fulgur/data/random_split.h>

#include <cmath>
#include <numeric>

#include "base/messages.h"
#include "base/random.h"
#include "data/batch_ops.h"
#include "data/rows.h"
#include "data/split_seeds.h"

namespace fulgur::detail {
namespace {

std::vector<std::int64_t> part_sizes(std::int64_t size, std::span<const Amount> lengths) {
  const bool counted = lengths.front().is_count();
  std::vector<std::int64_t> sizes;
  double total = 0;
  for (const Amount& length : lengths) {
    require(length.is_count() == counted, "random_split: the lengths mix counts and fractions. Use one kind.");
    require_at_least("random_split", "a length", length.value(), 0);
    total += length.value();
    sizes.push_back(length.of(size));
  }
  require(counted ? total == static_cast<double>(size) : std::abs(total - 1) < 1e-6,
          "random_split: the lengths add up to {}. Give counts that add up to the {} samples, or fractions that add up "
          "to 1.",
          total, size);

  // What rounding down left over goes to the first parts, one each, as in PyTorch.
  std::int64_t left = size - std::reduce(sizes.begin(), sizes.end());
  for (std::size_t i = 0; left != 0; i = (i + 1) % sizes.size()) {
    const std::int64_t change = left > 0 ? 1 : -1;
    if (lengths[i].value() == 0 || sizes[i] + change < 0) continue;
    sizes[i] += change;
    left -= change;
  }
  return sizes;
}

}  // namespace

std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size, std::span<const Amount> lengths,
                                                     const RandomSplitOptions& options) {
  const std::vector<std::int64_t> order = permutation(size, seed_for_split(size, options.seed));
  std::vector<std::vector<std::int64_t>> parts;
  auto first = order.begin();
  for (const std::int64_t count : part_sizes(size, lengths)) {
    parts.emplace_back(first, first + count);
    first += count;
  }
  return parts;
}

std::vector<AnyBatch> split_rows(const AnyBatch& rows, std::span<const Amount> lengths,
                                 const RandomSplitOptions& options) {
  const Rows whole(BatchAccess::copy(rows), "random_split");
  std::vector<AnyBatch> parts;
  for (const auto& indices : split_indices(whole.size(), lengths, options)) parts.push_back(whole.gather(indices));
  return parts;
}

}  // namespace fulgur::detail
