#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <istream>
#include <span>
#include <string>
#include <string_view>

#include <fulgur/base/error.h>

namespace fulgur::detail {

static_assert(std::endian::native == std::endian::little, "Files are read and written in the machine's byte order.");

class MappedFile;

/// Reading failed for a reason that says nothing about the file's content, and so is no sign of damage.
class Unreadable : public Error {
 public:
  /// Takes a value of `errno`. The message speaks of "it", like all those of readers.
  explicit Unreadable(int error_number);
  Unreadable(const Unreadable& cause, const std::string& message)
      : Error(message), error_number_(cause.error_number_) {}

  bool is_missing() const;

 private:
  int error_number_;
};

/// Bytes that can't be trusted. No read goes past the end or allocates more than there is; it throws instead.
class Input {
 public:
  /// Fills all of `bytes` with those from `position` on, or throws.
  using Fetch = std::function<void(std::uint64_t position, std::span<char> bytes)>;

  Input(std::uint64_t size, Fetch fetch) : size_(size), fetch_(std::move(fetch)) {}
  explicit Input(std::istream& stream);

  std::uint64_t size() const { return size_; }
  std::uint64_t position() const { return position_; }
  void seek(std::uint64_t position);

  void read_into(void* destination, std::uint64_t count);
  std::string read(std::uint64_t count);

  /// Up to the next newline, which is dropped.
  std::string read_line(std::size_t max_length);

  template <class Number>
  Number read() {
    Number number{};
    read_into(&number, sizeof number);
    return number;
  }

  /// Throws unless so many bytes follow.
  void require_available(std::uint64_t count) const;

  /// If set, it has the same bytes, and readers point into it rather than copy.
  MappedFile* mapping = nullptr;

 private:
  std::uint64_t size_;
  Fetch fetch_;
  std::uint64_t position_ = 0;
};

/// Where a file format puts its bytes.
using Sink = std::function<void(std::string_view)>;

/// Appends the bytes of each number, as `Input::read` reads them.
template <class... Numbers>
void append_bytes(std::string& bytes, Numbers... numbers) {
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
}

}  // namespace fulgur::detail
