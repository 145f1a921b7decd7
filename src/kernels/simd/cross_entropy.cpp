// Cross entropy over many classes. LibTorch's backward pass fills a tensor of the scores' size with zeros, but for one
// element in each row, and then reads it twice. This one does without.
#include <torch/csrc/autograd/custom_function.h>

#define HWY_TARGET_INCLUDE "kernels/simd/cross_entropy.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// `grads` has that of each row's loss.
bool gradient_of_scores(Results& results, const Tensor& grads, const Tensor& logs, const Tensor& targets,
                        Index ignored) {
  const Tensor result = results.add(logs.sizes(), logs.scalar_type());
  const Index classes = logs.size(1);
  with_type_of(logs, [&]<class T>() {
    for_rows(logs.size(0), classes, [&, outputs = writing<T>(result)](Index row) {
      const T* const input = reading<T>(logs) + row * classes;
      T* const output = outputs + row * classes;
      const Index target = reading<Index>(targets)[row * targets.stride(0)];
      const float grad = target == ignored ? 0 : static_cast<float>(reading<T>(grads)[row * grads.stride(0)]);
      for_vectors(0, classes,
                  [&](Index i, auto part) { store(exp(load(input + i, part)) * all(grad), output + i, part); });
      if (target != ignored) output[target] = grad * std::expm1(static_cast<float>(input[target]));
    });
  });
  return true;
}

const c10::OperatorHandle& backward_op() {
  static const c10::OperatorHandle op =
      define_op("fulgur::cross_entropy_backward(Tensor grads, Tensor logs, Tensor targets, int ignored) -> Tensor",
                boxed<gradient_of_scores>);
  return op;
}

/// The logarithms of the probabilities are a second output, through which a second derivative reaches the scores.
struct CrossEntropy : torch::autograd::Function<CrossEntropy> {
  static variable_list forward(AutogradContext* context, const Tensor& scores, const Tensor& targets, Index reduction,
                               Index ignored) {
    const Tensor logs = scores.log_softmax(1);
    const auto [loss, count] = at::nll_loss_forward(logs, targets, {}, reduction, ignored);
    context->set_materialize_grads(false);
    context->save_for_backward({logs, targets, count});
    context->saved_data["reduction"] = reduction;
    context->saved_data["ignored"] = ignored;
    return {loss, logs};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto& [logs, targets, count] = std::tie(saved[0], saved[1], saved[2]);
    const Index reduction = context->saved_data["reduction"].toInt();
    const Index ignored = context->saved_data["ignored"].toInt();
    if (grads[0].defined() && !grads[1].defined() && !at::GradMode::is_enabled()) {
      const Tensor each = reduction == at::Reduction::Mean ? grads[0] / count : grads[0];
      torch::jit::Stack stack{each.expand(targets.sizes()), logs, targets, ignored};
      backward_op().callBoxed(stack);
      return {stack[0].toTensor(), {}, {}, {}};
    }
    Tensor of_logs = grads[1].defined() ? grads[1] : at::zeros_like(logs);
    if (grads[0].defined())
      of_logs = of_logs + at::nll_loss_backward(grads[0], logs, targets, {}, reduction, ignored, count);
    return {at::_log_softmax_backward_data(of_logs, logs, 1, logs.scalar_type()), {}, {}, {}};
  }
};

bool cross_entropy(Results& results, const Tensor& scores, const Tensor& targets, const Tensor& weights,
                   Index reduction, Index ignored, double smoothing) {
  // On fewer scores, the function costs more than it saves. It has no forward derivative.
  if (scores.numel() < 1 << 16 || !scores.requires_grad() || scores._fw_grad(0).defined() || !have_tuned_type(scores) ||
      scores.dim() != 2 || targets.dim() != 1 || targets.scalar_type() != at::kLong || weights.defined() ||
      smoothing != 0)
    return false;
  results.add_ready(CrossEntropy::apply(scores, targets, reduction, ignored)[0]);
  return true;
}

}  // namespace

void add_cross_entropy() {
  backward_op();
  add_composite_override("aten::cross_entropy_loss", boxed<cross_entropy>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
