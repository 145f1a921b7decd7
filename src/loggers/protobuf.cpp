#include "loggers/protobuf.h"

#include "base/input.h"

namespace fulgur::detail {
namespace {

/// The low three bits of a field's key.
namespace wire {
constexpr std::uint64_t varint = 0;
constexpr std::uint64_t fixed64 = 1;
constexpr std::uint64_t sized = 2;
constexpr std::uint64_t fixed32 = 5;
}  // namespace wire

std::uint64_t key_of(std::uint64_t field, std::uint64_t type) { return field << 3U | type; }

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const std::uint64_t byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    number |= (byte & 0x7FU) << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

}  // namespace

Message& Message::integer(int field, std::int64_t number) { return varint(key_of(field, wire::varint)).varint(number); }

Message& Message::float32(int field, float number) {
  varint(key_of(field, wire::fixed32));
  append_bytes(bytes_, number);
  return *this;
}

Message& Message::float64(int field, double number) {
  varint(key_of(field, wire::fixed64));
  append_bytes(bytes_, number);
  return *this;
}

Message& Message::packed(int field, std::span<const double> numbers) {
  return string(field, {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
}

Message& Message::string(int field, std::string_view content) {
  varint(key_of(field, wire::sized)).varint(content.size());
  bytes_ += content;
  return *this;
}

Message& Message::varint(std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes_ += static_cast<char>(number | 0x80U);
  bytes_ += static_cast<char>(number);
  return *this;
}

std::optional<Field> take_field(std::string_view& message) {
  const auto key = take_varint(message);
  if (!key) return std::nullopt;
  const std::uint64_t type = *key & 7U;
  std::optional<std::uint64_t> amount;
  if (type == wire::varint || type == wire::sized) amount = take_varint(message);
  if (type == wire::fixed32) amount = 4;
  if (type == wire::fixed64) amount = 8;
  if (amount && type == wire::varint) return Field{.number = *key >> 3U, .integer = *amount};
  if (!amount || *amount > message.size()) return std::nullopt;
  const Field field{.number = *key >> 3U, .bytes = message.substr(0, *amount)};
  message.remove_prefix(*amount);
  return field;
}

}  // namespace fulgur::detail
