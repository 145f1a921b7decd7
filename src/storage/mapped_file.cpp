#include "storage/mapped_file.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/input.h"
#include "base/location.h"
#include "base/text.h"
#include "port/port.h"

namespace fulgur::detail {

MappedFile::~MappedFile() {
  guard_.reset();
  if (start_) ::munmap(start_, size_);
}

void MappedFile::attach_to(Input& input) {
  if (is_url(path_) && !start_ && input.size() > 0) map_copy_of(input);
  input.mapping = this;
}

std::string_view MappedFile::bytes() {
  if (!start_) {
    port::Descriptor file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) throw Unreadable(errno);
    map(std::move(file));
  }
  return {static_cast<const char*>(start_), size_};
}

void MappedFile::map(port::Descriptor file) {
  size_ = ::lseek(file.get(), 0, SEEK_END);
  void* start = access_ == Access::ReadOnly
                    ? ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.get(), 0)
                    : ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, port::private_mapping_flags(), file.get(), 0);
  if (start == MAP_FAILED) throw Unreadable(errno);
  start_ = start;
  guard_.emplace(path_, std::move(file), start_, size_);
}

void MappedFile::map_copy_of(Input& input) {
  const auto check = [](bool succeeds) {
    if (succeeds) return;
    throw Unreadable(Unreadable(EIO), text("its copy doesn't go into the temporary folder: {}. Set TMPDIR to another.",
                                           std::generic_category().message(errno)));
  };
  std::error_code unusable;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(unusable);
  check(!unusable);
  std::string name = folder / "fulgur-XXXXXX";
  port::Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  check(static_cast<bool>(file));
  ::unlink(name.c_str());
  while (input.position() < input.size()) {
    const std::string block = input.read(std::min<std::uint64_t>(1U << 20U, input.size() - input.position()));
    for (std::string_view rest = block; !rest.empty();) {
      const auto written = ::write(file.get(), rest.data(), rest.size());
      check(written >= 0);
      rest.remove_prefix(written);
    }
  }
  input.seek(0);
  map(std::move(file));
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
  if (start_) port::release_pages(start_, size_);
  for (const auto& part : parts_) part->give_back();
  resident_ = 0;
}

}  // namespace fulgur::detail
