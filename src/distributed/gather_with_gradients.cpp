#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <fulgur/distributed/group.h>

namespace fulgur {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct GatheringGroup : torch::CustomClassHolder {
  explicit GatheringGroup(Group all) : group(std::move(all)) {}
  Group group;
};

struct AllGather : torch::autograd::Function<AllGather> {
  static variable_list forward(AutogradContext* context, const at::Tensor& tensor, const Group& group) {
    context->saved_data["group"] = c10::IValue::make_capsule(c10::make_intrusive<GatheringGroup>(group));
    variable_list all = group.all_gather(tensor.detach());
    for (at::Tensor& one : all) one = one.to(tensor.device());
    return all;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Group& group =
        c10::static_intrusive_pointer_cast<GatheringGroup>(context->saved_data["group"].toCapsule())->group;
    const at::Tensor sums = group.all_reduce(at::flatten_dense_tensors(gradients));
    return {at::unflatten_dense_tensors(sums, gradients).at(group.rank()), {}};
  }
};

}  // namespace

std::vector<at::Tensor> Group::all_gather(const at::Tensor& tensor, const GatherOptions& options) const {
  if (!options.sync_grads) return all_gather(tensor);
  return size_ == 1 ? std::vector{tensor} : AllGather::apply(tensor, *this);
}

}  // namespace fulgur
