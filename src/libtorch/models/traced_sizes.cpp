#include "libtorch/models/traced_sizes.h"

#include <map>

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "libtorch/models/script_rewriter.h"

namespace fulgur::detail {
namespace {

namespace jit = torch::jit;

/// The op on two integers that `node` stands for, if its inputs are such.
std::optional<c10::Symbol> integer_op(const jit::Node& node) {
  if (node.inputs().size() == 2) {
    if (node.kind() == c10::aten::floor_divide) return c10::Symbol::aten("floordiv");
    if (node.kind() == c10::aten::mul || node.kind() == c10::aten::remainder) return node.kind();
  }
  const auto setting = node.inputs().size() == 3 ? jit::toIValue(node.input(2)) : std::nullopt;
  if (!setting) return std::nullopt;
  const bool is_sum = node.kind() == c10::aten::add || node.kind() == c10::aten::sub;
  if (is_sum && setting->isInt() && setting->toInt() == 1) return node.kind();
  if (node.kind() == c10::aten::div && setting->isString() && setting->toStringRef() == "floor")
    return c10::Symbol::aten("floordiv");
  return std::nullopt;
}

class SizeUnwrapper {
 public:
  explicit SizeUnwrapper(jit::Graph& graph) : graph_(graph) {}

  void visit(jit::Node& node) {
    if (node.inputs().empty() || node.outputs().size() != 1) return;
    if (node.kind() == c10::prim::NumToTensor && is_integer(*node.input(0))) return remember(node, node.input(0));
    const auto is_size = [&](jit::Value* input) { return integers_.contains(input); };
    if (std::ranges::none_of(node.inputs(), is_size)) return;
    const jit::WithInsertPoint before(&node);
    if (node.kind() == c10::aten::Int || node.kind() == c10::aten::ScalarImplicit) {
      node.output()->replaceAllUsesWith(integers_.at(node.input(0)));
    } else if (const auto op = integer_op(node)) {
      jit::Value* left = integer_for(node.input(0));
      jit::Value* right = integer_for(node.input(1));
      if (left != nullptr && right != nullptr) remember(node, graph_.insert(*op, {left, right}));
    }
  }

 private:
  static bool is_integer(const jit::Value& value) { return value.type()->kind() == c10::TypeKind::IntType; }

  /// Unless the tensor is changed later, as by `size += 1`.
  void remember(jit::Node& node, jit::Value* integer) {
    const auto may_change_it = [](const jit::Use& use) {
      const c10::FunctionSchema* op = use.user->maybeSchema();
      return op != nullptr && op->is_mutable() && use.offset == 0;
    };
    if (std::ranges::none_of(node.output()->uses(), may_change_it)) integers_[node.output()] = integer;
  }

  jit::Value* integer_for(jit::Value* value) {
    if (is_integer(*value)) return value;
    if (integers_.contains(value)) return integers_.at(value);
    const auto constant = jit::toIValue(value);
    if (!constant || !constant->isTensor()) return nullptr;
    const at::Tensor& number = constant->toTensor();
    if (!number.defined() || number.dim() != 0 || number.scalar_type() != at::kLong) return nullptr;
    return graph_.insertConstant(number.item<std::int64_t>());
  }

  jit::Graph& graph_;
  std::map<jit::Value*, jit::Value*> integers_;
};

}  // namespace

void unwrap_traced_sizes(const std::shared_ptr<jit::Graph>& graph) {
  SizeUnwrapper unwrapper(*graph);
  for_each_node(*graph, [&](jit::Node& node) { unwrapper.visit(node); });
  jit::EliminateDeadCode(graph);
}

}  // namespace fulgur::detail
