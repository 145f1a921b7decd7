#include "libtorch/models/trace.h"

#include <sstream>

#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/serialization/import.h>

#include "base/messages.h"
#include "libtorch/interceptor.h"
#include "libtorch/models/layers.h"
#include "libtorch/models/script_rewriter.h"

namespace fulgur::detail {
namespace {

namespace jit = torch::jit;

jit::Module mirror_of(const torch::nn::Module& module, const std::shared_ptr<jit::CompilationUnit>& unit) {
  std::string type = layer_type(module);
  std::erase_if(type, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  jit::Module mirror(c10::QualifiedName("__torch__." + type), unit, /*shouldMangle=*/true);
  mirror.register_attribute("training", c10::BoolType::get(), false);
  for (const auto& parameter : module.named_parameters(/*recurse=*/false))
    mirror.register_parameter(parameter.key(), *parameter, /*is_buffer=*/false);
  for (const auto& buffer : module.named_buffers(/*recurse=*/false)) mirror.register_buffer(buffer.key(), *buffer);
  for (const auto& child : module.named_children()) mirror.register_module(child.key(), mirror_of(**child, unit));
  return mirror;
}

/// A trace would keep the number, and the branch that it led to, for all inputs.
class ValueGuard final : public Interceptor {
 public:
  void intercept(const OpCall& call) override {
    // The tracer pauses within an op that it has recorded.
    require(!jit::tracer::isTracing() || !is_one_of(call.op, {"_local_scalar_dense", "equal", "item"}),
            "forward reads a tensor's value, as item() does, and the file would have this batch's for every input. "
            "Compute with the tensor instead, and choose with torch::where.");
    call.run();
  }
};

std::vector<jit::Node*> nodes_of(const jit::Module& module) {
  std::vector<jit::Node*> nodes;
  for_each_node(*module.get_method("forward").graph(), [&](jit::Node& node) { nodes.push_back(&node); });
  return nodes;
}

std::optional<std::int64_t> integer_in(jit::Node& node) {
  const auto constant = node.kind() == c10::prim::Constant ? jit::toIValue(node.output()) : std::nullopt;
  return constant && constant->isInt() ? std::optional(constant->toInt()) : std::nullopt;
}

}  // namespace

jit::Module trace_module(const torch::nn::Module& module, const TracedFunction& forward,
                         const std::vector<at::Tensor>& inputs) {
  const auto unit = std::make_shared<jit::CompilationUnit>();
  jit::Module traced = mirror_of(module, unit);
  const auto run = [&](const jit::Stack& stack) -> jit::Stack {
    std::vector<at::Tensor> given;
    for (const c10::IValue& input : stack) given.push_back(input.toTensor());
    ValueGuard guard;
    const Interceptor::Scope guarded(guard);
    const std::vector<at::Tensor> results = forward(given);
    require(!results.empty(), "forward returns no tensor. Return what the file should compute.");
    if (results.size() == 1) return {results.front()};
    return {c10::ivalue::Tuple::create(std::vector<c10::IValue>(results.begin(), results.end()))};
  };
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) names.push_back(inputs.size() == 1 ? "x" : text("x{}", i));
  const auto state =
      jit::tracer::trace(
          {inputs.begin(), inputs.end()}, run, [](const at::Tensor&) { return std::string(); }, /*strict=*/true,
          /*force_outplace=*/false, &traced, names)
          .first;
  const c10::QualifiedName name(traced.type()->annotation_str() + ".forward");
  traced.type()->addMethod(unit->create_function(name, state->graph));
  return traced;
}

void let_batch_size_vary(jit::Module& traced, const jit::Module& one_larger, std::size_t batched,
                         std::int64_t batch_size) {
  const std::vector<jit::Node*> nodes = nodes_of(traced);
  const std::vector<jit::Node*> others = nodes_of(one_larger);
  require(std::ranges::equal(nodes, others, {}, &jit::Node::kind, &jit::Node::kind),
          "forward runs other ops for {} samples than for {}, as a loop over them does. Compute on the whole batch.",
          batch_size + 1, batch_size);
  jit::Graph& graph = *traced.get_method("forward").graph();
  const jit::WithInsertPoint start(nodes.empty() ? graph.return_node() : nodes.front());
  jit::Value* samples = nullptr;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto number = integer_in(*nodes[i]);
    const auto next = integer_in(*others[i]);
    if (!number || !next || number == next) continue;
    if (samples == nullptr) samples = graph.insert(c10::aten::size, {graph.inputs()[batched + 1], 0});
    const std::int64_t factor = *next - *number;
    const std::int64_t offset = *number - factor * batch_size;
    jit::Value* computed = factor == 1 ? samples : graph.insert(c10::aten::mul, {samples, factor});
    nodes[i]->output()->replaceAllUsesWith(offset == 0 ? computed : graph.insert(c10::aten::add, {computed, offset}));
  }
}

std::vector<at::Tensor> run_file(const std::string& bytes, const std::vector<at::Tensor>& inputs) {
  std::istringstream stream(bytes);
  const jit::GraphOptimizerEnabledGuard unoptimized(false);
  const c10::IValue result = jit::load(stream).forward({inputs.begin(), inputs.end()});
  if (result.isTensor()) return {result.toTensor()};
  std::vector<at::Tensor> results;
  for (const c10::IValue& item : result.toTupleRef().elements()) results.push_back(item.toTensor());
  return results;
}

}  // namespace fulgur::detail
