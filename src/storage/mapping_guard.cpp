#include "storage/mapping_guard.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

#include "base/messages.h"
#include "port/port.h"

namespace fulgur::detail {

/// A signal handler goes through these, so they are used again and never freed.
struct MappingGuard::Entry {
  std::atomic<char*> start = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_faulted = false;
  Entry* next = nullptr;
  std::string path;
  port::Descriptor file;
  port::FileStatus as_mapped;
};

namespace {

std::atomic<MappingGuard::Entry*> first_mapping = nullptr;
std::atomic<int> guarded_mappings = 0;
std::mutex mappings_mutex;
struct sigaction earlier_bus_action = {};
const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));

void on_bus_error(int signal, siginfo_t* info, void* context) {
  char* const address = static_cast<char*>(info->si_addr);
  for (MappingGuard::Entry* entry = first_mapping; entry != nullptr; entry = entry->next) {
    char* const start = entry->start;
    if (start == nullptr || address < start || address >= start + entry->size) continue;
    entry->has_faulted = true;
    char* const page = address - reinterpret_cast<std::uintptr_t>(address) % page_size;
    const int zeros_in_its_place = port::private_mapping_flags() | MAP_ANONYMOUS | MAP_FIXED;
    if (::mmap(page, start + entry->size - page, PROT_READ | PROT_WRITE, zeros_in_its_place, -1, 0) != MAP_FAILED)
      return;
  }
  if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) return earlier_bus_action.sa_sigaction(signal, info, context);
  ::sigaction(SIGBUS, &earlier_bus_action, nullptr);
  std::raise(SIGBUS);
}

bool has_changed(const MappingGuard::Entry& entry) {
  const auto now = port::status_of(entry.file.get());
  const port::FileStatus& then = entry.as_mapped;
  return entry.has_faulted || (now && (now->size != then.size || now->modified_at != then.modified_at));
}

}  // namespace

MappingGuard::MappingGuard(const std::filesystem::path& path, port::Descriptor file, void* start, std::size_t size) {
  const std::scoped_lock lock(mappings_mutex);
  for (entry_ = first_mapping; entry_ != nullptr && entry_->start != nullptr;) entry_ = entry_->next;
  if (entry_ == nullptr) {
    entry_ = new Entry;
    entry_->next = first_mapping;
    first_mapping = entry_;
  }
  entry_->path = path;
  entry_->as_mapped = port::status_of(file.get()).value_or(port::FileStatus());
  entry_->file = std::move(file);
  entry_->has_faulted = false;
  entry_->size = size;
  entry_->start = static_cast<char*>(start);
  if (guarded_mappings++ > 0) return;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, &earlier_bus_action);
}

MappingGuard::~MappingGuard() {
  const std::scoped_lock lock(mappings_mutex);
  entry_->start = nullptr;
  entry_->file = port::Descriptor();
  struct sigaction present = {};
  if (--guarded_mappings == 0 && ::sigaction(SIGBUS, nullptr, &present) == 0 && present.sa_sigaction == on_bus_error)
    ::sigaction(SIGBUS, &earlier_bus_action, nullptr);
}

void check_mapped_files() {
  if (guarded_mappings == 0) return;
  const std::scoped_lock lock(mappings_mutex);
  for (const MappingGuard::Entry* entry = first_mapping; entry != nullptr; entry = entry->next) {
    require(
        entry->start == nullptr || !has_changed(*entry),
        "{:?} was changed while it was in use. Start again, and save a new version under another name, or rename it "
        "over the old one.",
        entry->path);
  }
}

}  // namespace fulgur::detail
