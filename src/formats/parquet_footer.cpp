#include "formats/parquet_footer.h"

#include <cstdint>
#include <cstring>
#include <vector>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t max_schema_depth = 100;

void require_sound_footer(bool condition) {
  require(condition, "it is truncated or damaged: it lacks the end of a Parquet file. Copy or download it again.");
}

/// As much of Thrift's compact protocol as it takes to pass over values.
class ThriftReader {
 public:
  enum Type { Stop, True, False, Byte, Int16, Int32, Int64, Double, Bytes, List, Set, Map, Struct };
  struct ListHeader {
    std::uint64_t size;
    int type;
  };

  explicit ThriftReader(std::string_view bytes) : rest_(bytes) {}

  std::int64_t integer() {
    const std::uint64_t zigzag = varint();
    return static_cast<std::int64_t>((zigzag >> 1U) ^ -(zigzag & 1U));
  }

  ListHeader list() {
    const int header = byte();
    return {.size = header / 16 == 15 ? varint() : header / 16, .type = header % 16};
  }

  /// Reads a struct. `read` takes the field with this `id` and `type`, and the others are passed over.
  template <class Read>
  void find_field(std::int16_t id, Type type, const Read& read, int depth = 0) {
    std::int16_t current = 0;
    for (int header = byte(); header % 16 != Stop; header = byte()) {
      current = static_cast<std::int16_t>(header / 16 == 0 ? integer() : current + header / 16);
      if (current == id && header % 16 == type) {
        read();
      } else if (header % 16 != True && header % 16 != False) {
        skip(header % 16, depth + 1);
      }
    }
  }

 private:
  std::string_view take(std::uint64_t count) {
    require_sound_footer(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  int byte() { return static_cast<unsigned char>(take(1)[0]); }

  std::uint64_t varint() {
    std::uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      require_sound_footer(shift < 64);
      const std::uint64_t part = byte();
      number |= part % 128 << shift;
      if (part < 128) return number;
    }
  }

  static void read_nothing() {}

  /// Parquet has no maps.
  void skip(int type, int depth) {
    require_sound_footer(depth < 64 && type != Stop && type != Map && type <= Struct);
    if (type <= Byte) take(1);
    if (type >= Int16 && type <= Int64) varint();
    if (type == Double) take(sizeof(double));
    if (type == Bytes) take(varint());
    if (type == Struct) find_field(0, Stop, read_nothing, depth);
    if (type != List && type != Set) return;
    for (ListHeader items = list(); items.size > 0; --items.size) skip(items.type, depth + 1);
  }

  std::string_view rest_;
};

/// The schema is a tree that is written as a list: each group has a count, and then come its children.
void check_schema_depth(ThriftReader& footer) {
  constexpr std::int16_t children_field = 5;
  std::vector<std::int64_t> children_to_come;
  for (std::uint64_t left = footer.list().size; left > 0; --left) {
    while (!children_to_come.empty() && children_to_come.back() == 0) children_to_come.pop_back();
    if (!children_to_come.empty()) --children_to_come.back();
    require(children_to_come.size() <= max_schema_depth,
            "its columns nest deeper than {} levels, which is the limit. Flatten them.", max_schema_depth);
    std::int32_t children = 0;
    footer.find_field(children_field, ThriftReader::Int32,
                      [&] { children = static_cast<std::int32_t>(footer.integer()); });
    if (children > 0) children_to_come.push_back(children);
  }
}

}  // namespace

void check_parquet_footer(std::string_view bytes) {
  require(!bytes.ends_with("PARE"), "it is an encrypted Parquet file. Save it without encryption.");
  std::uint32_t size = 0;
  require_sound_footer(bytes.ends_with("PAR1") && bytes.size() >= 8);
  bytes.remove_suffix(8);
  std::memcpy(&size, bytes.data() + bytes.size(), sizeof size);
  require_sound_footer(size <= bytes.size());
  ThriftReader footer(bytes.substr(bytes.size() - size));
  constexpr std::int16_t schema_field = 2;
  footer.find_field(schema_field, ThriftReader::List, [&] { check_schema_depth(footer); });
}

}  // namespace fulgur::detail
