#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <fulgur/c.h>

namespace fulgur::detail {

/// A `fulgur_array` that has been checked.
class BorrowedArray {
 public:
  /// Errors call it `role`, such as "input", and number it from 1. `device` is the trainer's.
  BorrowedArray(const fulgur_array& array, std::string_view role, std::int64_t number, at::Device device);

  /// Over the same memory.
  at::Tensor tensor() const;
  bool is_empty() const { return !sizes_.empty() && sizes_.front() == 0; }

  /// Throws unless `values` fit: with the same shape but for sizes of 1, and as the same kind of number.
  void check_takes(const at::Tensor& values) const;
  void write(const at::Tensor& values) const;

 private:
  void check(const fulgur_array& array, at::Device device) const;
  bool is_contiguous() const;

  std::string_view role_;
  std::int64_t number_;
  void* data_;
  at::ScalarType type_ = at::kFloat;
  at::Device device_;
  at::DimVector sizes_;
  at::DimVector strides_;
};

/// A list of arrays as the caller has passed it, unchecked.
struct ArrayList {
  const fulgur_array* arrays;
  std::int32_t count;
};

using BorrowedArrays = c10::SmallVector<BorrowedArray, 2>;
using Tensors = c10::SmallVector<at::Tensor, 4>;

/// Both throw if the list itself is at fault, too.
BorrowedArrays borrow(ArrayList list, std::string_view role, at::Device device);
Tensors tensors_over(ArrayList list, std::string_view role, at::Device device);

}  // namespace fulgur::detail
