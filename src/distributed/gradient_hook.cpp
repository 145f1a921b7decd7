#include "distributed/gradient_hook.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace fulgur::detail {
namespace {

class AfterAccumulation final : public torch::autograd::FunctionPostHook {
 public:
  using Tensors = torch::autograd::variable_list;

  explicit AfterAccumulation(std::function<void()> call) : call_(std::move(call)) {}

  Tensors operator()(const Tensors& outputs, const Tensors& /*inputs*/) override {
    call_();
    return outputs;
  }

 private:
  std::function<void()> call_;
};

}  // namespace

std::function<void()> after_accumulation(const at::Tensor& parameter, std::function<void()> call) {
  // The parameter holds its accumulator only weakly.
  const auto accumulator = torch::autograd::impl::grad_accumulator(parameter);
  const auto key = accumulator->add_post_hook(std::make_unique<AfterAccumulation>(std::move(call)));
  return [accumulator, key] { accumulator->del_post_hook(key); };
}

}  // namespace fulgur::detail
