#include "c/batch_screen.h"

#include <cmath>
#include <limits>

#include <ATen/ATen.h>

#include <fulgur/data/any_batch.h>

#include "data/batch_ops.h"

namespace fulgur::detail {

bool BatchScreen::admits(const SupervisedBatch& batch, bool has_doubles,
                         c10::function_ref<bool(SupervisedBatch)> rehearse) {
  constexpr std::size_t most_remembered = 4096;
  const double largest = has_doubles ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const AnyBatch any(batch);
  std::vector<double> kind{static_cast<double>(batch.inputs.size())};
  for (const at::Tensor& array : any.tensors()) {
    kind.insert(kind.end(), {static_cast<double>(array.scalar_type()), static_cast<double>(array.dim())});
    kind.insert(kind.end(), array.sizes().begin(), array.sizes().end());
    if (array.numel() == 0) continue;
    const auto [least, most] = at::aminmax(array);
    const auto low = least.item<double>();
    const auto high = most.item<double>();
    if (std::isnan(high) || low < -largest || high > largest) return false;
    // Integers may be classes or indices, and reals probabilities.
    if (array.is_floating_point()) {
      kind.insert(kind.end(), {low < 0 ? -1.0 : 0.0, high > 1 ? 2.0 : 1.0});
    } else {
      kind.insert(kind.end(), {low, high});
    }
  }
  if (passed_.contains(kind)) return true;
  if (passed_.size() == most_remembered) passed_.clear();
  // The model may change its input in place.
  if (rehearse(map_tensors(any, [](const at::Tensor& array) { return array.clone(); }).as<SupervisedBatch>()))
    passed_.insert(std::move(kind));
  return true;
}

}  // namespace fulgur::detail
