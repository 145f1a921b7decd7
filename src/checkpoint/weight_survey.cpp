#include "checkpoint/weight_survey.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "base/checksum.h"
#include "distributed/access.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// This rank's floating-point numbers of an entry, in a type that can be summed. Undefined if it has none.
at::Tensor own_numbers(const State& entry) {
  const auto* tensor = entry.get_if<at::Tensor>();
  if (tensor == nullptr || tensor->is_meta() || tensor->is_quantized()) return {};
  const auto* shard = Deferred::of<ShardedStorage>(*tensor);
  at::Tensor numbers = shard ? shard->rows : tensor->detach();
  if (numbers.layout() != at::kStrided) numbers = numbers.is_sparse() ? numbers._values() : numbers.values();
  if (numbers.is_complex()) return at::view_as_real(numbers.resolve_conj());
  if (!numbers.is_floating_point()) return {};
  return numbers.element_size() == 1 ? numbers.to(at::kFloat) : numbers;
}

bool is_sharded(const State& entry) {
  const auto* tensor = entry.get_if<at::Tensor>();
  return tensor != nullptr && Deferred::of<ShardedStorage>(*tensor) != nullptr;
}

WeightSurvey own_survey(const State::Dict& weights) {
  std::vector<std::pair<std::string, at::Tensor>> all;
  std::vector<at::Tensor> figures;
  for (const auto& [key, entry] : weights) {
    const at::Tensor numbers = own_numbers(entry);
    if (!numbers.defined()) continue;
    all.emplace_back(key_text(key), numbers);
    const at::ScalarType type = at::toOpMathType(numbers.scalar_type());
    const at::Tensor pair = at::stack({numbers.sum(type), at::linalg_vector_norm(numbers, 2, {}, false, type)});
    figures.push_back(pair.to(all.front().second.device(), at::kFloat));
  }
  if (all.empty()) return {};
  const at::Tensor read = at::stack(figures).cpu();
  WeightSurvey survey{.digest = crc32_of(bytes_of(read))};
  for (std::size_t i = 0; i < all.size(); ++i) {
    // A sum of finite numbers may overflow.
    if (!std::isfinite(read.const_data_ptr<float>()[2 * i]) && !all[i].second.isfinite().all().item<bool>())
      survey.nonfinite.insert(all[i].first);
  }
  return survey;
}

}  // namespace

WeightSurvey WeightSurvey::of(const State& weights, const Group& group) {
  const auto* entries = weights.get_if<State::Dict>();
  if (entries && group.rank() != 0 && std::ranges::none_of(*entries, is_sharded, &State::Dict::value_type::second))
    entries = nullptr;
  WeightSurvey whole;
  for (WeightSurvey& part : from_all(group, "checking the weights", entries ? own_survey(*entries) : WeightSurvey())) {
    whole.digest = crc32_of(std::to_string(part.digest), whole.digest);
    whole.nonfinite.merge(part.nonfinite);
  }
  return whole;
}

}  // namespace fulgur::detail
