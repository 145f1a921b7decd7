#include "device/threads.h"

#include <algorithm>

#include <ATen/Parallel.h>

#include "launch/environment.h"
#include "libtorch/crowding.h"
#include "port/port.h"

// Weak, so that they are those of whichever OpenMP LibTorch and the host share, and null if there is none.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int threads);
}

namespace fulgur::detail {
namespace {

std::int64_t share_of_cores(const Placement& placement) {
  const port::Cores set = port::allowed_cores();
  const std::int64_t cores = at::intraop_default_num_threads();
  const std::int64_t allowed = set.any() ? static_cast<std::int64_t>(set.count()) : cores;
  // A launcher that binds its ranks has divided the cores already.
  if (placement.role == Placement::Role::Launched) return std::min(allowed, cores / placement.local_size);
  return std::min(allowed, cores) / placement.local_size;
}

}  // namespace

ThreadScope::ThreadScope(std::optional<std::int64_t> threads, const Placement& placement) {
  if (!threads && placement.local_size > 1 && !variable("OMP_NUM_THREADS") && !variable("MKL_NUM_THREADS")) {
    threads = std::clamp<std::int64_t>(share_of_cores(placement), 1, at::get_num_threads());
  }
  if (!threads || *threads == at::get_num_threads()) return;
  earlier_ = at::get_num_threads();
  at::set_num_threads(static_cast<int>(*threads));
}

std::optional<int> OpenMpThreads::present() {
  return omp_get_max_threads == nullptr ? std::nullopt : std::optional(omp_get_max_threads());
}

OpenMpThreads::OpenMpThreads(std::optional<int> threads) : earlier_(threads ? present() : std::nullopt) {
  if (!earlier_) return;
  at::get_num_threads();  // The first time on a thread, LibTorch sets a number of its own.
  if (threads != present()) omp_set_num_threads(*threads);
}

OpenMpThreads::~OpenMpThreads() {
  if (earlier_ && earlier_ != present()) omp_set_num_threads(*earlier_);
}

ThreadScope::~ThreadScope() {
  Crowding::get().end();
  if (earlier_) at::set_num_threads(*earlier_);
}

}  // namespace fulgur::detail
