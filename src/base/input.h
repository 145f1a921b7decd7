#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <istream>
#include <string>

namespace fulgur::detail {

static_assert(std::endian::native == std::endian::little, "Files are read and written in the machine's byte order.");

/// Bytes that can't be trusted. No read goes past the end or allocates more than there is; it throws instead.
class Input {
 public:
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

 private:
  void require_available(std::uint64_t count) const;

  std::istream& stream_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

/// Appends the bytes of each number, as `Input::read` reads them.
template <class... Numbers>
void append_bytes(std::string& bytes, Numbers... numbers) {
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
}

}  // namespace fulgur::detail
