#include "c/borrowed_array.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

/// In the order of their numbers, which start at 1.
constexpr std::array element_types{at::kFloat, at::kDouble, at::kInt, at::kLong};

/// No process can address more.
constexpr double max_array_bytes = 0x1p56;

/// In bytes.
at::DimVector strides_of(const fulgur_array& array, std::int64_t element_bytes) {
  at::DimVector strides(array.strides, array.strides + array.rank);
  if (std::ranges::count(strides, 0) < array.rank) return strides;
  std::int64_t stride = element_bytes;
  for (std::int32_t i = 0; i < array.rank; ++i) {
    const std::int32_t dim = array.order == FULGUR_FORTRAN_ORDER ? i : array.rank - 1 - i;
    strides[dim] = stride;
    stride *= array.shape[dim];
  }
  return strides;
}

at::DimVector without_ones(at::IntArrayRef sizes) {
  at::DimVector kept;
  std::ranges::remove_copy(sizes, std::back_inserter(kept), 1);
  return kept;
}

}  // namespace

BorrowedArray::BorrowedArray(const fulgur_array& array, std::string_view role, std::int64_t number, at::Device device)
    : role_(role), number_(number), data_(array.data), device_(array.on_device != 0 ? device : at::kCPU) {
  check(array, device);
  type_ = element_types.at(array.type - 1);
  sizes_.assign(array.shape, array.shape + array.rank);
  if (is_empty()) return;
  const auto element_bytes = static_cast<std::int64_t>(at::elementSize(type_));
  require(reinterpret_cast<std::uintptr_t>(array.data) % element_bytes == 0,
          "the address of {} {} is no multiple of {}, the size of its elements. Check its type.", role_, number_,
          element_bytes);

  strides_ = strides_of(array, element_bytes);
  for (std::int32_t dim = 0; dim < array.rank; ++dim) {
    require(strides_[dim] % element_bytes == 0 && strides_[dim] > 0,
            "{} {} has the strides {}, and elements of {} bytes. Give each as a positive number of bytes, or leave all "
            "at 0.",
            role_, number_, std::span(array.strides, array.rank), element_bytes);
    strides_[dim] /= element_bytes;
  }
}

at::Tensor BorrowedArray::tensor() const {
  if (is_empty()) return at::empty(sizes_, at::dtype(type_).device(device_));
  return at::for_blob(data_, sizes_)
      .strides(strides_)
      .options(at::dtype(type_).device(device_))
      .target_device(device_)
      .make_tensor();
}

bool BorrowedArray::is_contiguous() const {
  std::int64_t stride = 1;
  for (std::size_t dim = sizes_.size(); dim-- > 0; stride *= sizes_[dim]) {
    if (sizes_[dim] != 1 && strides_[dim] != stride) return false;
  }
  return true;
}

void BorrowedArray::check(const fulgur_array& array, at::Device device) const {
  require(array.rank >= 0 && array.rank <= FULGUR_MAX_RANK,
          "{} {} has the rank {}. Give the number of its dimensions, which is at most {}.", role_, number_, array.rank,
          int{FULGUR_MAX_RANK});
  const std::span shape(array.shape, array.rank);
  const bool has_no_samples = !shape.empty() && shape.front() == 0;
  require(std::ranges::all_of(shape.subspan(has_no_samples ? 1 : 0), [](std::int64_t size) { return size > 0; }),
          "{} {} has the shape {}. Give it at least one element for each sample.", role_, number_, shape);
  require(array.data != nullptr || has_no_samples, "the data of {} {} is a null pointer. Allocate it first.", role_,
          number_);
  require(array.type >= 1 && array.type <= std::ssize(element_types),
          "{} {} has the type {}. Choose FULGUR_FLOAT32, FULGUR_FLOAT64, FULGUR_INT32 or FULGUR_INT64.", role_, number_,
          array.type);
  require(array.order == FULGUR_C_ORDER || array.order == FULGUR_FORTRAN_ORDER,
          "{} {} has the order {}. Choose FULGUR_C_ORDER or FULGUR_FORTRAN_ORDER.", role_, number_, array.order);
  require(array.on_device == 0 || (array.on_device == 1 && !device.is_cpu()),
          "{} {} has on_device = {}, and the model runs on {}. Set it to 1 for the memory of a trainer's GPU, and "
          "otherwise to 0.",
          role_, number_, array.on_device, device.is_cpu() ? "the CPU" : "a GPU");

  double elements = 1;
  double reach = 0;
  for (std::int32_t dim = 0; dim < array.rank; ++dim) {
    elements *= static_cast<double>(shape[dim]);
    reach += static_cast<double>(shape[dim]) * std::abs(static_cast<double>(array.strides[dim]));
  }
  require(std::max(elements, reach) < max_array_bytes,
          "{} {} has the shape {} and the strides {}, which no memory holds. Set the fields that you don't use to 0.",
          role_, number_, shape, std::span(array.strides, array.rank));
}

void BorrowedArray::check_takes(const at::Tensor& values) const {
  require(without_ones(values.sizes()) == without_ones(at::IntArrayRef(sizes_)),
          "{} {} has the shape {}, and the model's has {}. Give it the model's shape.", role_, number_,
          at::IntArrayRef(sizes_), values.sizes());
  const bool holds_integers = at::promoteTypes(values.scalar_type(), type_) == type_;
  if (at::isFloatingType(type_) ? values.is_floating_point() : holds_integers) return;
  fail("{} {} is {}, and the model's is {}. Give it the model's type.", role_, number_, python_name(type_),
       python_name(values.scalar_type()));
}

void BorrowedArray::write(const at::Tensor& values) const {
  if (is_empty()) return;
  // For a few numbers, an op would take as long as the model has.
  if (device_.is_cpu() && values.is_cpu() && values.is_contiguous() && !values.is_neg() && is_contiguous()) {
    if (values.scalar_type() == type_)
      return static_cast<void>(std::memmove(data_, values.const_data_ptr(), values.nbytes()));
    if (values.scalar_type() == at::kFloat && type_ == at::kDouble)
      return static_cast<void>(
          std::copy_n(values.const_data_ptr<float>(), values.numel(), static_cast<double*>(data_)));
  }
  tensor().copy_(values.reshape(sizes_));
}

BorrowedArrays borrow(ArrayList list, std::string_view role, at::Device device) {
  const auto [arrays, count] = list;
  require(count >= 0, "the count of {}s is {}. Give the number of arrays.", role, count);
  require(arrays != nullptr || count == 0, "the {}s are a null pointer, and their count is {}. Pass the arrays.", role,
          count);
  BorrowedArrays borrowed;
  for (const fulgur_array& array : std::span(arrays, count))
    borrowed.emplace_back(array, role, std::ssize(borrowed) + 1, device);
  return borrowed;
}

Tensors tensors_over(ArrayList list, std::string_view role, at::Device device) {
  Tensors tensors;
  for (const BorrowedArray& array : borrow(list, role, device)) tensors.push_back(array.tensor());
  return tensors;
}

}  // namespace fulgur::detail
