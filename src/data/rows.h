#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <fulgur/data/any_batch.h>

namespace fulgur::detail {

/// The number of rows that all tensors of `rows` have. Throws in the name of `owner` if there is no such number.
std::int64_t count_rows(const AnyBatch& rows, std::string_view owner);

/// A copy of the rows at `indices`.
AnyBatch gather_rows(const AnyBatch& rows, std::span<const std::int64_t> indices);

/// Makes rows of samples: the default collation.
AnyBatch stack_rows(const std::vector<AnyBatch>& samples);

}  // namespace fulgur::detail
