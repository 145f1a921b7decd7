#include "libtorch/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include "base/clock.h"
#include "base/scope.h"
#include "libtorch/crowding.h"

namespace fulgur::detail {
namespace {

constinit thread_local bool is_in_share = false;

/// Calls `work(first, last)` on each thread of the team, and returns how long that took on this one.
double on_team(std::int64_t shares, c10::function_ref<void(std::int64_t, std::int64_t)> work) {
  std::atomic_flag has_failed;
  std::exception_ptr failure;
  double own_time = 0;
  auto run = [&](std::int64_t first, std::int64_t last) {
    try {
      const double began = now();
      work(first, last);
      if (first == 0) own_time = now() - began;
    } catch (...) {
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  };
  const ParallelFunc call = [](std::int64_t first, std::int64_t last, void* context) {
    (*static_cast<decltype(run)*>(context))(first, last);
  };
  torch_parallel_for(0, shares, 1, call, &run);
  if (failure) std::rethrow_exception(failure);
  return own_time;
}

}  // namespace

std::int64_t team_size() { return is_in_share || at::in_parallel_region() ? 1 : at::get_num_threads(); }

std::int64_t share_count(std::int64_t count, std::int64_t grain) {
  grain = std::max<std::int64_t>(grain, 1);
  return count < 2 * grain ? 1 : std::min(count / grain, team_size());
}

std::int64_t all_threads_or_one(std::int64_t count, std::int64_t grain) {
  return share_count(count, grain) == team_size() ? team_size() : 1;
}

// The shares are cut here, so that they stay the same however many threads work on them.
void parallel_for(std::int64_t count, std::int64_t grain, c10::function_ref<void(std::int64_t, std::int64_t)> work) {
  const std::int64_t shares = share_count(count, grain);
  if (shares == 1) return work(0, count);
  const auto run = [&](std::int64_t first, std::int64_t last) {
    const ScopedValue in_share(is_in_share, true);
    for (std::int64_t share = first; share < last; ++share) work(count * share / shares, count * (share + 1) / shares);
  };
  const double began = now();
  if (Crowding::get().is_crowded(began)) return run(0, shares);
  const double own_time = on_team(shares, run);
  const double ended = now();
  // Shares may be unequal, so as long again is no waiting.
  Crowding::get().note_wait(ended - began - 2 * own_time, ended);
}

}  // namespace fulgur::detail
