#include "base/input.h"

#include <cerrno>
#include <system_error>

#include "base/messages.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

std::string cause_and_remedy(int error_number) {
  if (error_number == ENOMEM)
    return "there is not enough memory for it. The file itself may be whole: free some memory, or raise the process's "
           "limit.";
  return text("{}. Check the {}.", std::generic_category().message(error_number),
              error_number == ENOENT ? "path" : "file's permissions, its disk and the process's limits");
}

}  // namespace

Unreadable::Unreadable(int error_number) : Error(cause_and_remedy(error_number)), error_number_(error_number) {}

// On NFS, a file that is deleted while it is open turns stale.
bool Unreadable::is_missing() const { return error_number_ == ENOENT || error_number_ == ESTALE; }

Input::Input(std::istream& stream) : size_(stream.seekg(0, std::ios::end).tellg()) {
  require(!stream.seekg(0).fail(), "it is not a regular file.");
  fetch_ = [&stream, next = std::uint64_t{0}](std::uint64_t position, std::span<char> bytes) mutable {
    if (position != next) stream.seekg(static_cast<std::streamoff>(position));
    if (stream.read(bytes.data(), std::ssize(bytes)).bad()) throw Unreadable(errno);
    require(!stream.fail(), "it has become shorter while it was read, at byte {}.", position);
    next = position + bytes.size();
  };
}

void Input::seek(std::uint64_t position) {
  require(position <= size_, "it is truncated or damaged: it points to byte {}, but has only {}.", position, size_);
  position_ = position;
}

void Input::read_into(void* destination, std::uint64_t count) {
  require_available(count);
  port::prepare_to_fill(destination, count);
  fetch_(position_, {static_cast<char*>(destination), count});
  position_ += count;
}

std::string Input::read(std::uint64_t count) {
  require_available(count);
  std::string bytes;
  bytes.reserve(count);
  port::prepare_to_fill(bytes.data(), count);  // Resizing writes zeros.
  bytes.resize(count);
  read_into(bytes.data(), count);
  return bytes;
}

std::string Input::read_line(std::size_t max_length) {
  std::string line;
  for (char letter = read<char>(); letter != '\n'; letter = read<char>()) {
    require(line.size() < max_length, "it has a line that is longer than the limit of {} bytes.", max_length);
    line += letter;
  }
  return line;
}

void Input::require_available(std::uint64_t count) const {
  require(count <= size_ - position_, "it is truncated or damaged: {} bytes should follow byte {}, but only {} do.",
          count, position_, size_ - position_);
}

}  // namespace fulgur::detail
