// Runs a list of calls, as an exported program is one. Ops go through LibTorch's dispatcher, and so have gradients,
// autocast and step capture like those of C++.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/stack.h>

namespace fulgur::detail {

class Block {
 public:
  using Stack = torch::jit::Stack;

  /// The values of one run.
  struct Frame {
    std::vector<c10::IValue> slots;
    /// Those that the present call has got so far.
    Stack arguments;
  };

  using Operand = std::function<c10::IValue(const Frame&)>;
  /// Replaces the arguments on the stack by the results.
  using Function = std::function<void(Stack&)>;

  struct Call {
    Function function{};
    std::vector<Operand> arguments{};
    /// The names of its results, in which a list counts as its items. An empty name drops a result.
    std::vector<std::string> results{};
    /// What errors add, so that the place in the model can be found.
    std::string place{};
    /// Whether it changes its first argument.
    bool writes = false;
  };

  /// These build the block, in the order in which it runs.
  void add_input(const std::string& name);
  /// An operand for the next call or for the outputs. Throws if nothing has had that name.
  Operand read(const std::string& name);
  void add_call(Call call);
  void set_outputs(std::vector<Operand> outputs);

  std::size_t output_count() const { return outputs_.size(); }
  /// Whether the `values` of these names can be computed without that `input`.
  bool can_do_without(const std::string& input, const std::vector<std::string>& values) const;
  /// The calls that need an input which is an undefined tensor are left out, and their results are None.
  Stack run(Stack inputs) const;

 private:
  struct Instruction {
    Call call;
    std::vector<std::size_t> reads{};
    std::vector<std::optional<std::size_t>> results{};
    /// The slots that nothing later reads. Freeing them keeps memory as low as Python's.
    std::vector<std::size_t> released{};
  };

  std::size_t add_slot(const std::string& name);
  /// Whether `instruction` reads a slot that `is_lacking`. Its results are then lacking too.
  static bool lacks_arguments(const Instruction& instruction, std::vector<bool>& is_lacking);
  static void execute(const Instruction& instruction, Frame& frame);

  std::size_t input_count_ = 0;
  std::vector<Instruction> instructions_;
  std::vector<Operand> outputs_;
  std::unordered_map<std::string, std::size_t> slots_;
  /// For each slot, the index of the last instruction that needs it.
  std::vector<std::size_t> last_uses_;
  /// The slots that the next call reads.
  std::vector<std::size_t> next_reads_;
};

/// `values` with each list replaced by its items.
Block::Stack flattened(Block::Stack values);

}  // namespace fulgur::detail
