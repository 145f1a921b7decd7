#pragma once

#include <cstdint>

#include <c10/util/FunctionRef.h>

namespace fulgur::detail {

/// How many of LibTorch's threads this one can share work with, itself included. Within a share, one.
std::int64_t team_size();
/// How many of them share `count` items, of which each needs at least `grain`.
std::int64_t share_count(std::int64_t count, std::int64_t grain);
/// The same, but one unless that is all of them. It suits items that threads can also work on together.
std::int64_t all_threads_or_one(std::int64_t count, std::int64_t grain);

/// Cuts the items into `share_count` shares, as equal as can be, and has each thread call `work(begin, end)` for its
/// own. On busy cores, this thread does all shares. `at::parallel_for` always would, since Fulgur isn't compiled with
/// OpenMP.
void parallel_for(std::int64_t count, std::int64_t grain, c10::function_ref<void(std::int64_t, std::int64_t)> work);

}  // namespace fulgur::detail
