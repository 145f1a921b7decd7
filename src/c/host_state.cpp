#include "c/host_state.h"

#include <cfenv>

#include "base/scope.h"

// Weak, so that they are those of whichever OpenMP LibTorch and the host share, and null if there is none.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int threads);
}

namespace fulgur::detail {

void with_own_thread_settings(c10::function_ref<void()> code) {
  std::fenv_t hosts_environment{};
  std::fegetenv(&hosts_environment);
  std::fesetenv(FE_DFL_ENV);
  const AtExit restore_environment([&] { std::fesetenv(&hosts_environment); });
  if (omp_get_max_threads == nullptr) return code();

  thread_local int own_threads = 0;  // As the latest call has left them; 0 before the first.
  const int hosts_threads = omp_get_max_threads();
  if (own_threads != 0 && own_threads != hosts_threads) omp_set_num_threads(own_threads);
  const AtExit restore_threads([&] {
    own_threads = omp_get_max_threads();
    if (own_threads != hosts_threads) omp_set_num_threads(hosts_threads);
  });
  code();
}

}  // namespace fulgur::detail
