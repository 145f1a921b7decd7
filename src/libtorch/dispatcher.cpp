#include "libtorch/dispatcher.h"

#include <algorithm>
#include <map>
#include <span>

namespace fulgur::detail {
namespace {

bool is_out_form(const c10::FunctionSchema& candidate, const c10::FunctionSchema& plain) {
  const std::span arguments(candidate.arguments());
  const auto are_alike = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && *a.type() == *b.type() && !a.is_out();
  };
  const auto is_output = [](const c10::Argument& one) {
    return one.is_out() && *one.type() == *c10::TensorType::get();
  };
  return arguments.size() == plain.arguments().size() + plain.returns().size() &&
         std::ranges::equal(arguments.first(plain.arguments().size()), plain.arguments(), are_alike) &&
         std::ranges::all_of(arguments.last(plain.returns().size()), is_output);
}

}  // namespace

std::string_view short_name(const c10::OperatorHandle& op) {
  const std::string_view name = op.schema().name();
  return name.starts_with("aten::") ? name.substr(name.rfind(':') + 1) : name;
}

bool is_one_of(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, short_name(op)) > 0;
}

// Batch norm updates its statistics, and its schemas don't say so.
bool writes_to(const c10::OperatorHandle& op, const c10::Argument& formal) {
  if (formal.alias_info()) return formal.alias_info()->isWrite();
  return formal.name().starts_with("running_") && short_name(op).find("backward") == std::string_view::npos;
}

bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

bool has_kernel(const c10::OperatorHandle& op, at::Device device) {
  return op.hasKernelForDispatchKey(c10::computeDispatchKey(at::kFloat, at::kStrided, device));
}

std::vector<c10::OperatorHandle> overloads_of(const c10::OperatorHandle& op) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static const auto names = [&] {
    std::multimap<std::string, std::string> all;
    for (const c10::OperatorName& one : dispatcher.getAllOpNames()) all.emplace(one.name, one.overload_name);
    return all;
  }();
  std::vector<c10::OperatorHandle> overloads;
  for (auto [name, end] = names.equal_range(op.schema().name()); name != end; ++name) {
    if (const auto overload = dispatcher.findSchema({name->first, name->second})) overloads.push_back(*overload);
  }
  return overloads;
}

std::optional<c10::OperatorHandle> out_form_of(const c10::OperatorHandle& op, at::Device device) {
  // These first resize their result to hold the loss of each element, and warn that they do.
  if (is_one_of(op, {"binary_cross_entropy", "huber_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss"}))
    return std::nullopt;
  for (const c10::OperatorHandle& other : overloads_of(op)) {
    if (has_kernel(other, device) && is_out_form(other.schema(), op.schema())) return other;
  }
  return std::nullopt;
}

}  // namespace fulgur::detail
