#include "launch/shared_slots.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// A core that has gone to sleep can take 200 us to wake. With a much shorter spin, that delay sends the other member
/// to sleep in the next round, and so on for good.
constexpr double seconds_spinning = 2e-3;
constexpr timespec time_asleep{.tv_sec = 0, .tv_nsec = 100'000'000};
constexpr std::size_t state_bytes = 4096;

/// Equal for the processes to which a process id means the same.
std::string name_of_process_table() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code without_proc;
  return boot + std::filesystem::read_symlink("/proc/self/ns/pid", without_proc).string();
}

/// Each member locks one byte, which the system unlocks when its process ends.
struct flock lock_of(int member) {
  struct flock lock = {};
  lock.l_type = F_WRLCK;
  lock.l_start = member;
  lock.l_len = 1;
  return lock;
}

}  // namespace

struct SharedSlots::Member {
  /// The latest round for which it has filled its slot, and how many sleep until that changes.
  std::atomic<std::uint32_t> round;
  std::atomic<std::uint32_t> sleepers;
  std::array<std::uint64_t, 2> purposes;
  cpu_set_t cores;
};

SharedSlots::SharedSlots(int member, int members, const std::string& address) : member_(member), members_(members) {
  try {
    member == 0 ? create() : join(address);
    struct flock lock = lock_of(member);
    require(::fcntl(file_, F_SETLK, &lock) == 0, "a file in /dev/shm can't be locked: {}", std::strerror(errno));
    void* memory = ::mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    require(memory != MAP_FAILED, "a file in /dev/shm can't be mapped: {}", std::strerror(errno));
    memory_ = static_cast<std::byte*>(memory);
  } catch (...) {
    ::close(file_);
    throw;
  }
  ::sched_getaffinity(0, sizeof(cpu_set_t), &state_of(member).cores);
}

SharedSlots::~SharedSlots() {
  ::munmap(memory_, bytes());
  ::close(file_);
}

// Memory that wasn't set aside now would be a SIGBUS later.
void SharedSlots::create() {
  file_ = ::open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  const int error = file_ < 0 ? errno : ::posix_fallocate(file_, 0, static_cast<off_t>(bytes()));
  require(error == 0, "/dev/shm has no {} MiB for them: {}", (bytes() >> 20U) + 1, std::strerror(error));
}

void SharedSlots::join(const std::string& address) {
  const std::string table = name_of_process_table() + ' ';
  require(address.starts_with(table), "rank 0 is in another container");
  file_ = ::open(address.substr(table.size()).c_str(), O_RDWR | O_CLOEXEC);
  require(file_ >= 0, "rank 0's file in /dev/shm can't be opened: {}", std::strerror(errno));
}

std::string SharedSlots::address() const {
  return text("{} /proc/{}/fd/{}", name_of_process_table(), ::getpid(), file_);
}

std::size_t SharedSlots::bytes() const { return members_ * (state_bytes + 2 * slot_bytes); }

SharedSlots::Member& SharedSlots::state_of(int member) const {
  return *reinterpret_cast<Member*>(memory_ + member * state_bytes);
}

// Two slots take turns. Nobody fills one again until all have come to the round between, and so have read it.
std::byte* SharedSlots::slot(int member, std::uint32_t round) const {
  return memory_ + members_ * state_bytes + (2 * member + round % 2) * slot_bytes;
}

bool SharedSlots::has_core_for_each() const {
  cpu_set_t all{};
  for (int member = 0; member < members_; ++member) CPU_OR(&all, &all, &state_of(member).cores);
  return CPU_COUNT(&all) >= members_;
}

bool SharedSlots::meet(std::uint64_t purpose, const std::function<bool(int)>& while_waiting) {
  Member& own = state_of(member_);
  own.purposes.at(++round_ % 2) = purpose;
  own.round = round_;
  if (own.sleepers > 0) ::syscall(SYS_futex, &own.round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  bool all_agree = true;
  for (int member = 0; member < members_; ++member) {
    wait_for(member, while_waiting);
    all_agree = all_agree && state_of(member).purposes.at(round_ % 2) == purpose;
  }
  if (round_ == 1) spins_ = has_core_for_each();
  return all_agree;
}

void SharedSlots::wait_for(int member, const std::function<bool(int)>& while_waiting) const {
  Member& other = state_of(member);
  const std::uint32_t behind = round_ - 1;
  if (other.round != behind) return;
  for (const double end = now() + seconds_spinning; spins_ && now() < end;) {
    if (other.round != behind) return;
    ::sched_yield();
  }
  while (true) {
    ++other.sleepers;
    ::syscall(SYS_futex, &other.round, FUTEX_WAIT, behind, &time_asleep, nullptr, 0);
    --other.sleepers;
    if (other.round != behind) return;
    struct flock lock = lock_of(member);
    const bool is_gone = (::fcntl(file_, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) || !while_waiting(member);
    require(!is_gone || other.round != behind, "a rank has ended, and left the shared memory.");
  }
}

}  // namespace fulgur::detail
