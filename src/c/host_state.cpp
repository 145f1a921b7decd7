#include "c/host_state.h"

#include <cstdlib>

// Weak, so that they are those of whichever OpenMP LibTorch and the host share, and null if there is none.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int threads);
}

namespace fulgur::detail {
namespace {

/// As the latest call has left them; 0 before the first.
thread_local int fulgurs_threads = 0;

}  // namespace

ThreadSettingsScope::ThreadSettingsScope() {
  std::fegetenv(&hosts_environment_);
  std::fesetenv(FE_DFL_ENV);
  if (omp_get_max_threads == nullptr) return;
  hosts_threads_ = omp_get_max_threads();
  if (fulgurs_threads != 0 && fulgurs_threads != hosts_threads_) omp_set_num_threads(fulgurs_threads);
}

ThreadSettingsScope::~ThreadSettingsScope() {
  std::fesetenv(&hosts_environment_);
  if (omp_get_max_threads == nullptr) return;
  fulgurs_threads = omp_get_max_threads();
  if (fulgurs_threads != hosts_threads_) omp_set_num_threads(hosts_threads_);
}

IsolatedRand::IsolatedRand() : hosts_(::initstate(1, reinterpret_cast<char*>(own_.data()), sizeof(own_))) {}
IsolatedRand::~IsolatedRand() { ::setstate(hosts_); }

}  // namespace fulgur::detail
