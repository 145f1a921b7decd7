#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "base/scope.h"
#include "port/port.h"

namespace fulgur::detail {

/// Memory through which the processes of one machine show each other bytes, in rounds. In each, every member fills its
/// slot, all meet, and each may read all slots until it next meets the others.
class SharedSlots : NonCopyable {
 public:
  static constexpr std::size_t slot_bytes = 128U << 10U;

  /// Member 0 creates it, and the others join at its `address`. Throws an `Error` with the cause if that fails.
  SharedSlots(int member, int members, const std::string& address);
  ~SharedSlots();
  const std::string& address() const { return file_.address; }

  int member() const { return member_; }
  int members() const { return members_; }
  /// This member's slot for the next round.
  std::byte* next_slot() { return slot(member_, round_ + 1); }
  /// Returns whether all have come with the same `purpose`. It calls `while_waiting` several times a second, which may
  /// throw. So does this if a member is gone: if its process has ended, or `while_waiting` returns false for it.
  bool meet(std::uint64_t purpose, const std::function<bool(int)>& while_waiting);
  const std::byte* slot_of(int member) const { return slot(member, round_); }

 private:
  struct Member;

  std::size_t bytes() const;
  Member& state_of(int member) const;
  std::byte* slot(int member, std::uint32_t round) const;
  bool has_core_for_each() const;
  void wait_for(int member, const std::function<bool(int)>& while_waiting) const;

  int member_;
  int members_;
  port::SharedFile file_;
  std::byte* memory_ = nullptr;
  std::uint32_t round_ = 0;
  bool spins_ = false;
};

}  // namespace fulgur::detail
