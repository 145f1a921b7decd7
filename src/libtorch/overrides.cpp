#include "libtorch/overrides.h"

#include <algorithm>
#include <unordered_map>

#include <ATen/EmptyTensor.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "libtorch/dispatcher.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

using c10::DispatchKey;

constinit thread_local bool overrides_are_on = false;
constinit thread_local std::int64_t uses = 0;

/// Any other key means that the memory isn't all there is to a tensor, as with a lazy negation.
bool is_ordinary(const c10::IValue& value, bool may_be_empty) {
  constexpr c10::DispatchKeySet usual(
      {DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::ADInplaceOrView, DispatchKey::AutocastCPU});
  if (value.isTensorList())
    return std::ranges::all_of(value.toListRef(), [](const c10::IValue& item) { return is_ordinary(item, false); });
  if (!value.isTensor() || !value.toTensor().defined()) return true;
  return usual.isSupersetOf(value.toTensor().key_set()) && (may_be_empty || value.toTensor().numel() > 0);
}

class Kernel final : public c10::OperatorKernel {
 public:
  /// Without an `earlier` one, it is used everywhere.
  Kernel(const c10::FunctionSchema& op, Override kernel, std::optional<c10::SafeKernelFunction> earlier)
      : kernel_(kernel),
        earlier_(std::move(earlier)),
        arguments_(op.arguments().size()),
        outs_(std::ranges::count_if(op.arguments(), &c10::Argument::is_out)),
        is_in_place_(op.name().ends_with('_')) {}

  bool is_offered(std::span<const c10::IValue> all) const {
    if (!earlier_ || !overrides_are_on) return !earlier_;
    for (std::size_t i = 0; i < arguments_; ++i) {
      if (!is_ordinary(all[i], /*may_be_empty=*/i >= arguments_ - outs_)) return false;
    }
    return true;
  }

  Results results_for(std::span<const c10::IValue> all) const {
    return {all.first(arguments_ - outs_), is_in_place_ ? all.first(1) : all.last(outs_)};
  }

  bool run(Results& results, std::span<const c10::IValue> all) const {
    const bool has_run = kernel_(results, all);
    if (has_run) ++uses;
    return has_run;
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const std::span<const c10::IValue> all = std::span(*stack).last(arguments_);
    Results results = results_for(all);
    if (!is_offered(all) || !run(results, all)) {
      TORCH_CHECK(earlier_, op.schema().name(), " doesn't take these arguments");
      return earlier_->callBoxed(op, keys, stack);
    }
    torch::jit::drop(*stack, arguments_);
    for (at::Tensor& result : results.tensors()) stack->emplace_back(std::move(result));
  }

 private:
  Override kernel_;
  std::optional<c10::SafeKernelFunction> earlier_;
  std::size_t arguments_;
  std::size_t outs_;
  bool is_in_place_;
};

/// It is never destroyed, and no longer changes once a thread has the overrides on.
struct Registry {
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  std::vector<c10::RegistrationHandleRAII> handles;
  std::unordered_map<c10::OperatorName, const Kernel*> below_autograd;
};

void set_kernel(const c10::OperatorHandle& op, DispatchKey key, Override kernel,
                std::optional<c10::SafeKernelFunction> earlier) {
  auto functor = std::make_unique<Kernel>(op.schema(), kernel, std::move(earlier));
  if (key == DispatchKey::CPU) Registry::get().below_autograd[op.operator_name()] = functor.get();
  replace_kernel(op, key, c10::BoxedKernel::makeFromFunctor(std::move(functor)));
}

void cover(const c10::OperatorHandle& op, Override kernel, DispatchKey key = DispatchKey::CPU) {
  set_kernel(op, key, kernel, op.getComputedKernelForDispatchKey(key));
}

c10::OperatorHandle op_named(const char* op, const char* ending = "") {
  const c10::OperatorName name = torch::jit::parseName(op);
  return c10::Dispatcher::singleton().findSchemaOrThrow((name.name + ending).c_str(), name.overload_name.c_str());
}

}  // namespace

void replace_kernel(const c10::OperatorHandle& op, DispatchKey key, c10::BoxedKernel kernel) {
  // LibTorch warns that a kernel has been replaced.
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silent;
  const c10::WarningUtils::WarningHandlerGuard guard(&silent);
  Registry::get().handles.push_back(c10::Dispatcher::singleton().registerImpl(
      op.operator_name(), key, c10::KernelFunction::makeFromBoxedKernel(std::move(kernel)), {}, nullptr, "Fulgur"));
}

at::Tensor Results::add(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format) {
  if (given_.empty()) return tensors_.emplace_back(at::detail::empty_cpu(sizes, dtype, /*pin_memory=*/false, format));
  const at::Tensor& given = given_[tensors_.size()].toTensor();
  if (given.numel() == 0) given.resize_(sizes, format);
  return take_given(given.is_contiguous(format), sizes, dtype, /*may_be_argument=*/false);
}

at::Tensor Results::add_like(const at::Tensor& input) {
  const at::ScalarType dtype = input.scalar_type();
  if (!given_.empty()) {
    const at::Tensor& given = given_[tensors_.size()].toTensor();
    if (given.numel() == 0) given.resize_(input.sizes()).as_strided_(input.sizes(), input.strides());
    return take_given(is_laid_out_like(given, input), input.sizes(), dtype, /*may_be_argument=*/true);
  }
  // The stride of a dimension of one is arbitrary, and LibTorch's results have the usual one.
  for (const auto format : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    if (input.is_contiguous(format)) return add(input.sizes(), dtype, format);
  }
  return tensors_.emplace_back(at::detail::empty_strided_cpu(input.sizes(), input.strides(), dtype));
}

at::Tensor Results::take_given(bool has_layout, at::IntArrayRef sizes, at::ScalarType dtype, bool may_be_argument) {
  const at::Tensor& given = tensors_.emplace_back(given_[tensors_.size()].toTensor());
  const auto clashes = [&](const c10::IValue& argument) {
    if (!argument.isTensor() || !argument.toTensor().defined() || !argument.toTensor().is_alias_of(given)) return false;
    return !may_be_argument || argument.toTensor().const_data_ptr() != given.const_data_ptr() ||
           !is_laid_out_like(argument.toTensor(), given);
  };
  fit_ = fit_ && has_layout && given.sizes() == sizes && given.scalar_type() == dtype &&
         std::ranges::none_of(arguments_, clashes);
  return given;
}

void add_override(const char* op, Override kernel) {
  if (const auto out = out_form_of(op_named(op), at::kCPU)) cover(*out, kernel);
  cover(op_named(op), kernel);
}

void add_elementwise_override(const char* op, Override kernel) {
  add_override(op, kernel);
  cover(op_named(op, "_"), kernel);
}

void add_composite_override(const char* op, Override kernel) { cover(op_named(op), kernel, DispatchKey::AutogradCPU); }

c10::OperatorHandle define_op(const char* schema, Override kernel) {
  c10::FunctionSchema parsed = torch::jit::parseSchema(schema);
  parsed.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  Registry::get().handles.push_back(c10::Dispatcher::singleton().registerDef(parsed, "Fulgur"));
  const c10::OperatorHandle op = op_named(parsed.name().c_str());
  set_kernel(op, DispatchKey::CPU, kernel, std::nullopt);
  return op;
}

DirectCall direct_call_for(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (!overrides_are_on) return nullptr;
  const auto found = Registry::get().below_autograd.find(op.operator_name());
  if (found == Registry::get().below_autograd.end() || !found->second->is_offered(arguments)) return nullptr;
  return [kernel = found->second](std::span<const c10::IValue> all) {
    Results results = kernel->results_for(all);
    return kernel->run(results, all);
  };
}

std::int64_t overrides_used() { return uses; }

OverrideScope::OverrideScope(bool is_on) : is_on_(overrides_are_on, is_on) {}

}  // namespace fulgur::detail
