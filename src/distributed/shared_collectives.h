// Collectives on contiguous CPU tensors, among processes that share memory.
#pragma once

#include <span>

#include <ATen/core/Tensor.h>

#include "launch/shared_slots.h"

namespace fulgur::detail {

/// The floats in a dense tensor's memory, times a factor.
struct Addend {
  at::Tensor values;
  float factor;
};

class SharedCollectives {
 public:
  /// `meet` goes through one of the rounds of `slots`, and throws unless all have the purpose that it is given.
  SharedCollectives(SharedSlots& slots, std::function<void(std::uint64_t)> meet)
      : slots_(slots), meet_(std::move(meet)) {}

  /// In place, for floating-point numbers. Each is added up from the first member to the last, so all get the same
  /// bits.
  void sum(const at::Tensor& tensor);
  /// As `Channel::start_sum`.
  void sum(std::span<const Addend> parts, const at::Tensor& sums);
  /// `rows` has a row for each member.
  void gather(const at::Tensor& row, const at::Tensor& rows);
  /// As `Channel::all_to_all`.
  void all_to_all(const at::Tensor& parts, std::span<const std::int64_t> sizes, const at::Tensor& received);

 private:
  /// A part of what one member shows, and where this one wants it.
  struct Wanted {
    std::size_t start;
    std::span<std::byte> target;
  };

  /// `fill` is given each chunk of `sums` in turn, and a slot in which to put this member's numbers for it.
  template <class Number>
  void sum_in_chunks(const at::Tensor& sums, const auto& fill);
  /// Shows `own` to all. No member has more than `longest` bytes.
  void exchange(std::span<const std::byte> own, std::size_t longest, std::span<const Wanted> by_member);

  SharedSlots& slots_;
  std::function<void(std::uint64_t)> meet_;
};

}  // namespace fulgur::detail
