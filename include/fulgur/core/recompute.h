#pragma once

#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>

#include <torch/nn/module.h>

#include <fulgur/data/any_batch.h>

namespace fulgur {

namespace detail {

/// Runs `first`, of which autograd keeps nothing. When the backward pass needs that, `again` is given the `inputs`.
/// Both return the block's result.
void run_for_recomputing(const torch::nn::Module& module, AnyBatch inputs, c10::function_ref<AnyBatch()> first,
                         std::function<AnyBatch(const AnyBatch&)> again);

}  // namespace detail

/// Returns `function(inputs...)`, and keeps none of its activations: the backward pass runs it once more to get them.
/// Gradients, buffers and random numbers have the same bits as without.
///
/// `module` has the buffers that it changes. `function` and `inputs` are copied, and whatever the function refers to
/// must stay as it is until the backward pass. That throws if the second result is another.
template <class Function, class... Inputs>
  requires std::invocable<Function&, Inputs&...>
auto recompute(const torch::nn::Module& module, Function function, Inputs... inputs) {
  std::optional<std::invoke_result_t<Function&, Inputs&...>> result;
  const auto again = [function](const AnyBatch& kept) mutable {
    return AnyBatch(std::apply(function, kept.as<std::tuple<Inputs...>>()));
  };
  detail::run_for_recomputing(
      module, AnyBatch(std::tuple(inputs...)), [&] { return AnyBatch(result.emplace(function(inputs...))); }, again);
  return *std::move(result);
}

/// The same for `block->forward(inputs...)`, where `block` is a module's holder or shared pointer.
template <class Block, class... Inputs>
  requires requires(Block block, Inputs... inputs) { block->forward(inputs...); }
auto recompute(const Block& block, Inputs... inputs) {
  return recompute(
      *block, [kept = block](Inputs&... given) mutable { return kept->forward(given...); }, std::move(inputs)...);
}

}  // namespace fulgur
