#include <fulgur/optim/optimizer.h>

#include <algorithm>
#include <unordered_set>

#include "base/messages.h"
#include "base/scope.h"
#include "optim/access.h"

namespace fulgur::optim {

void Optimizer::step(const Closure& closure) {
  const detail::ScopedValue only_this_step(skip_, {});
  minimize([&] {
    at::Tensor loss;
    if (closure) {
      const c10::AutoGradMode with_grad(true);
      loss = closure();
    }
    if (observer_) observer_->gradients_ready(*this);
    return loss;
  });
  if (observer_) observer_->stepped();
}

void Optimizer::zero_grad() {
  for (const ParamGroup& group : groups_) {
    for (const at::Tensor& param : group.params) param.mutable_grad().reset();
  }
}

std::string Optimizer::name() const { return detail::short_type_name(typeid(*this)); }

void Optimizer::add_group(std::vector<at::Tensor> params, std::string name) {
  std::unordered_set<const void*> seen;
  std::erase_if(params, [&](const at::Tensor& param) {
    return !param.defined() || !seen.insert(param.unsafeGetTensorImpl()).second;
  });
  detail::require(!params.empty() || !groups_.empty(),
                  "{}: there are no parameters to optimize. Register the layers with register_module.", this->name());
  detail::require(std::ranges::all_of(params, &at::Tensor::is_leaf),
                  "{}: one of the tensors is the result of a computation. Pass the parameters themselves.",
                  this->name());
  for (const ParamGroup& group : groups_) {
    const auto is_repeated = [&](const at::Tensor& param) { return seen.contains(param.unsafeGetTensorImpl()); };
    detail::require(std::ranges::none_of(group.params, is_repeated),
                    "{}: a parameter is in two groups. Leave it out of one.", this->name());
    detail::require(name.empty() || name != group.name, "{}: two groups are named {:?}. Rename one.", this->name(),
                    name);
  }
  groups_.push_back({.name = std::move(name), .params = std::move(params)});
}

}  // namespace fulgur::optim

namespace fulgur::detail {

void OptimizerAccess::skip_if(optim::Optimizer& optimizer, const DeviceScalar& condition) {
  if (condition.on_device().defined() && optimizer.skips_on_device()) {
    optimizer.skip_ = condition.on_device().ne(0).to(at::kFloat);
  } else if (condition.read() != 0) {
    optimizer.zero_grad();  // Which leaves it nothing to do.
  }
}

}  // namespace fulgur::detail
