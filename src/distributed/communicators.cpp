#include "distributed/communicators.h"

#include <algorithm>
#include <thread>

#include "base/messages.h"

namespace fulgur::detail {

c10::intrusive_ptr<c10d::Work> Communicators::launch(const std::string& name, const ConnectOptions& connection,
                                                     const Start& start) {
  // Only this thread changes the list, and `abort` must not have to wait while it connects.
  auto found = std::ranges::find(connected_, name, &Named::first);
  if (found == connected_.end()) {
    Named added(name, connect_nccl(connection));
    const std::scoped_lock lock(mutex_);
    found = connected_.insert(found, std::move(added));
  }
  c10d::Backend& backend = *found->second;
  // This makes the current stream wait, and a collective follows the current stream.
  if (std::exchange(latest_, &backend) != &backend && latest_work_) latest_work_->wait();
  return latest_work_ = start(backend);
}

std::vector<Communicators::Named> Communicators::connected() {
  const std::scoped_lock lock(mutex_);
  return connected_;
}

void Communicators::shut_down() {
  latest_work_.reset();
  for (const auto& [name, backend] : connected()) backend->shutdown();
}

// Aborting one waits for the device, on which another may be stuck.
void Communicators::abort() {
  for (const Named& named : connected()) {
    std::thread([backend = named.second] {
      try {
        backend->abort();
      } catch (const std::exception& error) {
        print_message("fulgur: warning: NCCL didn't abort: ", error.what());
      }
    }).detach();
  }
}

}  // namespace fulgur::detail
