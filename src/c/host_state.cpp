#include "c/host_state.h"

#include "device/threads.h"

namespace fulgur::detail {

void with_own_threads(c10::function_ref<void()> code) {
  thread_local std::optional<int> own;
  const OpenMpThreads threads(own ? own : OpenMpThreads::present());
  const AtExit remember([] { own = OpenMpThreads::present(); });
  code();
}

}  // namespace fulgur::detail
