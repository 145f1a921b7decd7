#pragma once

// The wire format of Protocol Buffers. Their library would clash with the copy inside the official LibTorch builds.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// A message being written. Each method adds the field with that number.
class Message {
 public:
  Message& integer(int field, std::int64_t number);
  Message& float32(int field, float number);
  Message& float64(int field, double number);
  Message& packed(int field, std::span<const double> numbers);
  Message& string(int field, std::string_view content);
  Message& message(int field, const Message& inner) { return string(field, inner.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  Message& varint(std::uint64_t number);

  std::string bytes_;
};

struct Field {
  std::uint64_t number = 0;
  /// Of an integer field.
  std::uint64_t integer = 0;
  /// Of any other field.
  std::string_view bytes{};
};

/// Takes the first field off `message`. There is none at its end, or where it is damaged.
std::optional<Field> take_field(std::string_view& message);

}  // namespace fulgur::detail
