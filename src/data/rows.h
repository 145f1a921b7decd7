#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fulgur/data/any_batch.h>

namespace fulgur::detail {

/// A batch whose tensors have one row a sample, and whose vectors of strings have one string or are empty.
class Rows {
 public:
  /// Takes the batch over. Throws in the name of `owner` if it is no such batch.
  Rows(AnyBatch rows, std::string_view owner);

  std::int64_t size() const { return size_; }

  /// A checksum of a few rows, which another split of the same data would change.
  std::uint32_t glimpse() const;

  /// A copy of the rows at `indices`.
  AnyBatch gather(std::span<const std::int64_t> indices) const;

 private:
  /// The strings are kept apart, because each gather starts from a copy of the rest.
  AnyBatch tensors_;
  std::vector<std::vector<std::string>> texts_;
  std::int64_t size_ = 0;
};

/// Makes rows of samples: the default collation.
AnyBatch stack_rows(const std::vector<AnyBatch>& samples);

}  // namespace fulgur::detail
