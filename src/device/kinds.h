#pragma once

// One kernel or collective takes many tensors only if they are of one kind: on one device, and of one type.

#include <algorithm>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

inline bool are_of_one_kind(const at::Tensor& left, const at::Tensor& right) {
  return left.device() == right.device() && left.dtype() == right.dtype();
}

/// The indices of the tensors of each kind. Kinds are in the order of their first tensors, which is the same on all
/// ranks though their devices differ.
inline std::vector<std::vector<std::size_t>> places_by_kind(at::TensorList tensors) {
  std::vector<std::vector<std::size_t>> kinds;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const auto found = std::ranges::find_if(
        kinds, [&](const auto& kind) { return are_of_one_kind(tensors[kind[0]], tensors[place]); });
    (found == kinds.end() ? kinds.emplace_back() : *found).push_back(place);
  }
  return kinds;
}

inline std::vector<std::vector<at::Tensor>> by_kind(at::TensorList tensors) {
  std::vector<std::vector<at::Tensor>> kinds;
  for (const auto& places : places_by_kind(tensors)) {
    std::vector<at::Tensor>& kind = kinds.emplace_back();
    for (const std::size_t place : places) kind.push_back(tensors[place]);
  }
  return kinds;
}

}  // namespace fulgur::detail
