#include "c/host_state.h"

#include <cstdlib>
#include <utility>

#include "base/messages.h"

// Weak, so that they are those of whichever OpenMP LibTorch and the host share, and null if there is none.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int threads);
}

namespace fulgur::detail {
namespace {

/// As the latest call has left them; 0 before the first.
thread_local int fulgurs_threads = 0;

RandomTurn* random_turn = nullptr;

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

RandomTurn::RandomTurn(at::Device device) : device_(device) { take(); }

RandomTurn::~RandomTurn() {
  if (random_turn == this) clean_up("restoring the random state", [] { hand_to(nullptr); });
}

void RandomTurn::take() {
  if (random_turn != this) hand_to(this);
}

void RandomTurn::hand_to(RandomTurn* next) {
  if (RandomTurn* const last = std::exchange(random_turn, nullptr)) last->swap();
  if (next) next->swap();
  random_turn = next;
}

void RandomTurn::swap() {
  if (const auto other = std::exchange(set_aside_, RandomState(device_))) other->apply();
}

}  // namespace fulgur::detail
