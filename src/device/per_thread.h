#pragma once

#include <mutex>
#include <thread>
#include <vector>

#include "base/scope.h"

namespace fulgur::detail {

/// A member that lists its owner among the living objects of that type, for the thread that has made it.
template <class Owner>
class PerThread : NonCopyable {
 public:
  explicit PerThread(Owner* owner) : owner_(owner) {
    const std::scoped_lock lock(list().mutex);
    list().entries.push_back(this);
  }

  ~PerThread() {
    const std::scoped_lock lock(list().mutex);
    std::erase(list().entries, this);
  }

  /// The latest that `matches`, or null.
  static Owner* latest(const auto& matches) {
    Owner* found = nullptr;
    for_each([&](Owner& owner) { found = matches(owner) ? &owner : found; });
    return found;
  }

  /// From the oldest on. `visit` must neither make nor destroy one.
  static void for_each(const auto& visit) {
    const std::scoped_lock lock(list().mutex);
    for (const PerThread* entry : list().entries) {
      if (entry->thread_ == std::this_thread::get_id()) visit(*entry->owner_);
    }
  }

 private:
  struct List {
    std::mutex mutex;
    std::vector<const PerThread*> entries;
  };

  /// Never destroyed: an owner may be a static object, and so outlast a thread-local list.
  static List& list() {
    static auto* const all = new List;
    return *all;
  }

  Owner* owner_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace fulgur::detail
