#include "distributed/sync_batch_norm.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "distributed/replica.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Every rank's loss depends on the sum, so the gradient of each term is the sum of their gradients.
struct SumOverRanks : torch::autograd::Function<SumOverRanks> {
  struct Peers : torch::CustomClassHolder {
    Group group;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& term, const Group& group) {
    const auto peers = c10::make_intrusive<Peers>();
    peers->group = group;
    context->saved_data["peers"] = c10::IValue::make_capsule(peers);
    at::Tensor sum = term.clone(at::MemoryFormat::Contiguous);
    GroupAccess::channel(group).start_reduce(sum, Reduce::Sum).wait();
    return sum;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const auto peers = c10::static_intrusive_pointer_cast<Peers>(context->saved_data["peers"].toCapsule());
    return {apply(gradients[0], peers->group), at::Tensor()};
  }
};

struct Moments {
  at::Tensor mean;
  at::Tensor variance;
  at::Tensor count;
};

// The sums are in double, so that the variance survives being the difference of two of them.
Moments joint_moments(const at::Tensor& input, const Group& group) {
  std::vector<std::int64_t> dims{0};
  for (std::int64_t dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
  const std::int64_t count = input.numel() / input.size(1);
  const auto [variance, mean] =
      count > 0 ? at::var_mean(input, dims, /*unbiased=*/false) : std::tuple(input.sum(dims), input.sum(dims));
  const at::Device device = input.device();
  const at::Device with_doubles = capabilities_of(device).doubles ? device : at::kCPU;
  const at::Tensor wide_mean = mean.to(with_doubles).to(at::kDouble);
  const at::Tensor terms =
      at::stack({wide_mean, variance.to(with_doubles) + wide_mean.square(), at::ones_like(wide_mean)}) * count;
  const std::vector<at::Tensor> sums = SumOverRanks::apply(terms, group).unbind();
  const at::Tensor joint_mean = sums[0] / sums[2];
  const auto back = [&](const at::Tensor& tensor) { return tensor.to(widest_type(device)).to(device); };
  return {back(joint_mean), back((sums[1] / sums[2] - joint_mean.square()).clamp_min(0)), back(sums[2])};
}

at::Tensor joint_batch_norm(const BatchNormCall& call, const Group& group) {
  const auto& [input, weight, bias, running_mean, running_var, momentum, eps] = call;
  const at::Tensor x = input.to(at::toOpMathType(input.scalar_type()));
  const auto [mean, variance, count] = joint_moments(x, group);
  if (running_mean.defined()) {
    const at::NoGradGuard no_grad;
    running_mean.lerp_(mean.to(running_mean.scalar_type()), momentum);
    running_var.lerp_((variance * count / (count - 1).clamp_min(1)).to(running_var.scalar_type()), momentum);
  }
  std::vector<std::int64_t> by_channel(input.dim(), 1);
  by_channel[1] = -1;
  const auto spread = [&](const at::Tensor& tensor) { return tensor.to(x.scalar_type()).view(by_channel); };
  const at::Tensor scale = (variance + eps).rsqrt();
  const at::Tensor output = (x - spread(mean)) * spread(weight.defined() ? scale * weight : scale);
  return (bias.defined() ? output + spread(bias) : output).to(input.scalar_type());
}

template <class... Norm>
bool is_bare_norm(const torch::nn::Module& layer) {
  return ((layer.as<Norm>() != nullptr) || ...) && distinct_parameters(layer).empty() &&
         distinct_buffers(layer).empty();
}

}  // namespace

SyncBatchNorm::SyncBatchNorm(const Group& group, const torch::nn::Module& module)
    : group_(GroupAccess::twin(group, "batch norms")),
      module_(module),
      override_([this](const BatchNormCall& call) { return compute(call); }) {
  using namespace torch::nn;
  for (const auto& layer : module.named_modules("", /*include_self=*/false)) {
    require(!is_bare_norm<BatchNorm1d, BatchNorm2d, BatchNorm3d>(*layer.value()),
            "Trainer: sync_batchnorm can't follow {:?}, which has neither weights nor running statistics. Turn on "
            "affine or track_running_stats for it.",
            layer.key());
  }
  for (const NamedTensors& tensors : {distinct_parameters(module), distinct_buffers(module)}) {
    for (const auto& [name, tensor] : tensors) {
      tensors_.insert(identity_of(tensor));
      BatchNormOverride::cover(tensor.device());
    }
  }
}

// A norm without running statistics "trains" in evaluation too, where the ranks are not in step.
std::optional<at::Tensor> SyncBatchNorm::compute(const BatchNormCall& call) const {
  const bool is_own = tensors_.contains(identity_of(call.weight)) || tensors_.contains(identity_of(call.running_mean));
  return is_own && module_.is_training() ? std::optional(joint_batch_norm(call, group_)) : std::nullopt;
}

}  // namespace fulgur::detail
