#include "libtorch/crowding.h"

#include <algorithm>

#include "port/shared_library.h"

namespace fulgur::detail {
namespace {

/// In seconds. A wait that is about as long as a time slice is a stall. One may be the team's start, or a page fault.
constexpr double shortest_stall = 0.001;
constexpr double window = 0.1;
constexpr int stalls_in_a_crowd = 3;
/// Each try of the team costs some stalls, so the pauses between them double.
constexpr double first_pause = 1;
constexpr double longest_pause = 16;

// LLVM's and Intel's OpenMP have these. GNU's reads its setting only as it loads.
template <class Function>
Function* from_openmp(const char* name) {
  return reinterpret_cast<Function*>(port::loaded_symbol(name));
}

}  // namespace

Crowding& Crowding::get() {
  constinit thread_local Crowding own;
  return own;
}

bool Crowding::is_crowded(double now) {
  if (now >= crowded_until_) spin_again();
  return now < crowded_until_;
}

void Crowding::note_wait(double seconds, double now) {
  if (seconds < shortest_stall) return;
  if (now - window_start_ > window) window_start_ = now, stalls_ = 0;
  const bool was_just_crowded = pause_ > 0 && now - crowded_until_ < window;
  if (++stalls_ < stalls_in_a_crowd && !was_just_crowded) return;
  pause_ = was_just_crowded ? std::min(2 * pause_, longest_pause) : first_pause;
  crowded_until_ = now + pause_;
  if (const auto read = from_openmp<int()>("kmp_get_blocktime")) {
    spin_time_ = read();
    from_openmp<void(int)>("kmp_set_blocktime")(0);
  }
}

void Crowding::end() {
  spin_again();
  *this = {};
}

void Crowding::spin_again() {
  if (spin_time_) from_openmp<void(int)>("kmp_set_blocktime")(*spin_time_);
  spin_time_.reset();
}

}  // namespace fulgur::detail
