#pragma once

// NumPy's file for one array, as `numpy.lib.format` describes it. The errors speak of "it".

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

inline constexpr std::string_view npy_signature = "\x93NUMPY";

struct NpyArray {
  /// NumPy's letter for the elements: one of `b`, `i`, `u`, `f` and `c` for numbers, and `S` or `U` for strings.
  char kind = 0;
  std::int64_t item_size = 0;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
  /// The elements, within the file's bytes.
  std::string_view data;

  bool has_strings() const { return kind == 'S' || kind == 'U'; }
  /// The size of a number, which for a complex one is that of each half.
  std::int64_t part_size() const { return kind == 'c' ? item_size / 2 : item_size; }
  /// In elements.
  std::vector<std::int64_t> strides() const;
};

/// Throws unless `file` is whole, and holds numbers or strings.
NpyArray parse_npy(std::string_view file);

/// Reverses each run of `width` bytes.
void swap_bytes(std::span<char> bytes, std::int64_t width);

/// The elements of a list of strings, as UTF-8.
std::vector<std::string> npy_strings(const NpyArray& array);

}  // namespace fulgur::detail
