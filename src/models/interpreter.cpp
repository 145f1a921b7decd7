#include "models/interpreter.h"

#include <algorithm>

#include "base/messages.h"

namespace fulgur::detail {

Block::Stack flattened(Block::Stack values) {
  if (std::ranges::none_of(values, [](const c10::IValue& value) { return value.isList(); })) return values;
  Block::Stack items;
  for (const c10::IValue& value : values) {
    if (value.isList()) {
      std::ranges::copy(value.toListRef(), std::back_inserter(items));
    } else {
      items.push_back(value);
    }
  }
  return items;
}

std::size_t Block::add_slot(const std::string& name) {
  last_uses_.push_back(instructions_.size());
  return slots_[name] = last_uses_.size() - 1;
}

void Block::add_input(const std::string& name) {
  add_slot(name);
  ++input_count_;
}

Block::Operand Block::read(const std::string& name) {
  const auto found = slots_.find(name);
  require(found != slots_.end(), "its program uses {:?} before computing it. Export it again.", name);
  last_uses_[found->second] = instructions_.size();
  next_reads_.push_back(found->second);
  return [slot = found->second](const Frame& frame) { return frame.slots[slot]; };
}

void Block::add_call(Call call) {
  Instruction instruction{std::move(call), std::exchange(next_reads_, {})};
  for (const std::string& name : instruction.call.results)
    instruction.results.push_back(name.empty() ? std::nullopt : std::optional(add_slot(name)));
  instructions_.push_back(std::move(instruction));
}

void Block::set_outputs(std::vector<Operand> outputs) {
  outputs_ = std::move(outputs);
  for (std::size_t slot = 0; slot < last_uses_.size(); ++slot) {
    if (last_uses_[slot] < instructions_.size()) instructions_[last_uses_[slot]].released.push_back(slot);
  }
}

bool Block::lacks_arguments(const Instruction& instruction, std::vector<bool>& is_lacking) {
  if (std::ranges::none_of(instruction.reads, [&](std::size_t slot) -> bool { return is_lacking[slot]; })) return false;
  for (const std::optional<std::size_t>& slot : instruction.results) {
    if (slot) is_lacking[*slot] = true;
  }
  return true;
}

bool Block::can_do_without(const std::string& input, const std::vector<std::string>& values) const {
  std::vector<bool> is_lacking(last_uses_.size());
  is_lacking[slots_.at(input)] = true;
  for (const Instruction& instruction : instructions_) {
    // Any other value may be a view of what it would have written to.
    if (lacks_arguments(instruction, is_lacking) && instruction.call.writes && !is_lacking[instruction.reads.front()])
      return false;
  }
  return std::ranges::none_of(values, [&](const std::string& name) -> bool { return is_lacking[slots_.at(name)]; });
}

void Block::execute(const Instruction& instruction, Frame& frame) {
  Stack& stack = frame.arguments;
  for (const Operand& argument : instruction.call.arguments) stack.push_back(argument(frame));
  instruction.call.function(stack);
  stack = flattened(std::move(stack));
  // The file names no result of an op that it calls only for its effect.
  require(stack.size() == instruction.results.size() || (stack.size() <= 1 && instruction.results.empty()),
          "LoadedModel: {} has {} results, and had {} at the export. Check the shapes of the inputs.",
          instruction.call.place, stack.size(), instruction.results.size());
  for (std::size_t i = 0; i < instruction.results.size(); ++i) {
    if (const auto slot = instruction.results[i]) frame.slots[*slot] = std::move(stack[i]);
  }
  stack.clear();
}

Block::Stack Block::run(Stack inputs) const {
  require(inputs.size() == input_count_, "LoadedModel: a part of the program gets {} values for its {} inputs.",
          inputs.size(), input_count_);
  Frame frame{.slots = std::move(inputs), .arguments = {}};
  frame.slots.resize(last_uses_.size());
  std::vector<bool> is_lacking;
  for (std::size_t slot = 0; slot < input_count_; ++slot) {
    if (!frame.slots[slot].isTensor() || frame.slots[slot].toTensor().defined()) continue;
    is_lacking.resize(frame.slots.size());
    is_lacking[slot] = true;
  }
  for (const Instruction& instruction : instructions_) {
    try {
      if (is_lacking.empty() || !lacks_arguments(instruction, is_lacking)) execute(instruction, frame);
    } catch (c10::Error& error) {
      error.add_context(text("in {}", instruction.call.place));
      throw;
    }
    for (const std::size_t slot : instruction.released) frame.slots[slot] = {};
  }
  Stack results;
  for (const Operand& output : outputs_) results.push_back(output(frame));
  return results;
}

}  // namespace fulgur::detail
