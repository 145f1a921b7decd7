#include "models/control_flow.h"

#include <ATen/autocast_mode.h>

#include "base/scope.h"

namespace fulgur::detail {
namespace {

using Stack = Block::Stack;

bool is_true(const c10::IValue& condition) {
  return condition.isTensor() ? condition.toTensor().item<bool>() : condition.toScalar().toBool();
}

/// The arguments after the first `settings`.
Stack operands_in(const Stack& stack, std::ptrdiff_t settings) {
  return flattened({stack.begin() + settings, stack.end()});
}

/// The arguments are those of `torch.autocast`: the type of device, dtype, enabled and cache_enabled.
Stack run_with_autocast(const Block& body, const Stack& stack, const ModelPlacement& placement) {
  namespace autocast = at::autocast;
  const at::DeviceType device = placement.device(at::Device(stack.at(0).toStringRef())).type();
  const AtExit restore(
      [device, was_enabled = autocast::is_autocast_enabled(device), dtype = autocast::get_autocast_dtype(device)] {
        if (autocast::decrement_nesting() == 0) autocast::clear_cache();
        autocast::set_autocast_enabled(device, was_enabled);
        autocast::set_autocast_dtype(device, dtype);
      });
  autocast::increment_nesting();
  if (!stack.at(1).isNone()) autocast::set_autocast_dtype(device, stack[1].toScalarType());
  autocast::set_autocast_enabled(device, is_true(stack.at(2)));
  return body.run(operands_in(stack, 4));
}

/// The values that the body replaces come first, and those that it only reads after them.
Stack run_loop(const Block& condition, const Block& body, Stack values) {
  while (is_true(condition.run(values).at(0))) std::ranges::move(body.run(values), values.begin());
  values.resize(body.output_count());
  return values;
}

}  // namespace

Block::Function higher_order_function(std::string_view name, std::vector<std::shared_ptr<const Block>> blocks,
                                      const ModelPlacement& placement) {
  if (name == "wrap_with_set_grad_enabled") {
    return [body = blocks.at(0)](Stack& stack) {
      const at::AutoGradMode mode(is_true(stack.at(0)));
      stack = body->run(operands_in(stack, 1));
    };
  }
  if (name == "wrap_with_autocast")
    return [body = blocks.at(0), &placement](Stack& stack) { stack = run_with_autocast(*body, stack, placement); };
  if (name == "cond")
    return [blocks](Stack& stack) { stack = blocks.at(is_true(stack.at(0)) ? 0 : 1)->run(operands_in(stack, 1)); };
  if (name == "while_loop")
    return [blocks](Stack& stack) { stack = run_loop(*blocks.at(0), *blocks.at(1), operands_in(stack, 0)); };
  return {};
}

}  // namespace fulgur::detail
