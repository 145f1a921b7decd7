#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/c.h>

namespace fulgur::detail {

/// A `fulgur_array` that has been checked, as a tensor over the same memory.
class BorrowedArray {
 public:
  /// Errors call it `role`, such as "input", and number it from 1. `device` is the trainer's.
  BorrowedArray(const fulgur_array& array, std::string_view role, std::int64_t number, at::Device device);

  const at::Tensor& tensor() const { return memory_; }

  /// Throws unless `values` fit: with the same shape but for sizes of 1, and as the same kind of number.
  void check_takes(const at::Tensor& values) const;
  void write(const at::Tensor& values) const;

 private:
  void check(const fulgur_array& array, at::Device device) const;

  std::string_view role_;
  std::int64_t number_;
  at::Tensor memory_;
};

/// A list of arrays as the caller has passed it, unchecked.
struct ArrayList {
  const fulgur_array* arrays;
  std::int32_t count;
};

/// Throws if the list itself is at fault, too.
std::vector<BorrowedArray> borrow(ArrayList list, std::string_view role, at::Device device);

}  // namespace fulgur::detail
