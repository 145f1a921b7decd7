#include "base/mapped_file.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/input.h"
#include "base/scope.h"

namespace fulgur::detail {

MappedFile::~MappedFile() {
  if (start_) ::munmap(start_, size_);
}

std::string_view MappedFile::bytes() {
  if (!start_) {
    const int descriptor = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) throw Unreadable(errno);
    const AtExit close([&] { ::close(descriptor); });
    size_ = ::lseek(descriptor, 0, SEEK_END);
    // Without MAP_NORESERVE, Linux refuses a writable mapping that is larger than the memory.
    void* start = access_ == Access::ReadOnly
                      ? ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0)
                      : ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (start == MAP_FAILED) throw Unreadable(errno);
    start_ = start;
  }
  return {static_cast<const char*>(start_), size_};
}

void MappedFile::has_read(std::uint64_t count) {
  constexpr std::uint64_t mapped_by_one_fault = 64U << 10U;
  constexpr std::uint64_t most_resident = 16U << 20U;
  resident_ += std::max(count, mapped_by_one_fault);
  if (resident_ >= most_resident) give_back();
}

MappedFile& MappedFile::add_part(std::filesystem::path path) {
  return *parts_.emplace_back(std::make_unique<MappedFile>(std::move(path), access_));
}

void MappedFile::give_back() {
  if (start_) ::madvise(start_, size_, MADV_DONTNEED);
  for (const auto& part : parts_) part->give_back();
  resident_ = 0;
}

}  // namespace fulgur::detail
