#include "supervised/losses.h"

#include <algorithm>
#include <array>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

constexpr auto mean = at::Reduction::Mean;

constexpr auto named_losses = std::to_array<NamedLoss>({
    {"cross_entropy ce", OutputKind::ClassScores,
     [](const Compared& pair, std::int64_t ignored) {
       return at::cross_entropy_loss(pair.output, pair.target, {}, mean, ignored);
     }},
    {"nll_loss nll", OutputKind::ClassScores,
     [](const Compared& pair, std::int64_t ignored) {
       return at::nll_loss_nd(pair.output, pair.target, {}, mean, ignored);
     }},
    {"binary_cross_entropy_with_logits bce_with_logits", OutputKind::BinaryLogits,
     [](const Compared& pair, std::int64_t) { return at::binary_cross_entropy_with_logits(pair.output, pair.target); }},
    {"binary_cross_entropy bce", OutputKind::BinaryProbabilities,
     [](const Compared& pair, std::int64_t) { return at::binary_cross_entropy(pair.output, pair.target); }},
    {"mse_loss mse", OutputKind::Values,
     [](const Compared& pair, std::int64_t) { return at::mse_loss(pair.output, pair.target); }},
    {"l1_loss l1 mae", OutputKind::Values,
     [](const Compared& pair, std::int64_t) { return at::l1_loss(pair.output, pair.target); }},
    {"smooth_l1_loss smooth_l1", OutputKind::Values,
     [](const Compared& pair, std::int64_t) { return at::smooth_l1_loss(pair.output, pair.target); }},
    {"huber_loss huber", OutputKind::Values,
     [](const Compared& pair, std::int64_t) { return at::huber_loss(pair.output, pair.target); }},
    {"poisson_nll_loss poisson_nll", OutputKind::Values,
     [](const Compared& pair, std::int64_t) {
       return at::poisson_nll_loss(pair.output, pair.target, /*log_input=*/true, /*full=*/false, /*eps=*/1e-8, mean);
     }},
    {"kl_div", OutputKind::Values,
     [](const Compared& pair, std::int64_t) {
       return at::kl_div(pair.output, pair.target, at::Reduction::Sum) / pair.output.size(0);
     }},
});

/// The sizes that tell a shape from another: all but those of 1.
at::DimVector essential(at::IntArrayRef sizes, std::int64_t without_dim = -1) {
  at::DimVector kept;
  for (std::int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (dim != without_dim && sizes[dim] != 1) kept.push_back(sizes[dim]);
  }
  return kept;
}

Compared line_up_classes(const at::Tensor& output, const at::Tensor& target, at::ScalarType floating) {
  require(output.dim() >= 2 && (output.size(1) > 1 || output.size(-1) > 1),
          "SupervisedModule: the model's output has the shape {}, and this loss needs a score for each class. For a "
          "single score, use binary_cross_entropy_with_logits.",
          output.sizes());
  if (target.is_floating_point()) {
    require(target.sizes() == output.sizes(),
            "SupervisedModule: the target is {} with the shape {}. Store classes as integers, or as probabilities of "
            "the output's shape {}.",
            python_name(target.scalar_type()), target.sizes(), output.sizes());
    return {output, target.to(floating)};
  }
  const at::DimVector shape = essential(target.sizes());
  if (output.size(1) > 1 && shape == essential(output.sizes(), 1))
    return {output, target.reshape_as(output.select(1, 0)).to(at::kLong)};
  require(shape == essential(output.sizes(), output.dim() - 1),
          "SupervisedModule: the model's output has the shape {}, and the target {}. The target needs the output's "
          "shape without the classes, which are its second or its last dimension.",
          output.sizes(), target.sizes());
  return {output.flatten(0, -2), target.flatten().to(at::kLong)};
}

}  // namespace

const NamedLoss& find_loss(const std::string& name) {
  std::vector<std::string> known;
  for (const NamedLoss& loss : named_losses) {
    const auto names = split(loss.names, ' ');
    if (std::ranges::count(names, name) > 0) return loss;
    known.emplace_back(names.front());
  }
  fail(R"(SupervisedModule: there is no loss {:?}. Choose {}, or "model" if the model returns its own.{})", name,
       join(known), did_you_mean(name, known));
}

Compared line_up(OutputKind kind, const at::Tensor& output, const at::Tensor& target, at::ScalarType floating) {
  require(target.defined(), "SupervisedModule: the batch has no target. Name its array or column in data.target.");
  if (kind == OutputKind::ClassScores) return line_up_classes(output, target, floating);
  require(essential(target.sizes()) == essential(output.sizes()),
          "SupervisedModule: the model's output has the shape {}, and the target {}. Give them the same shape, or for "
          "classes use cross_entropy.",
          output.sizes(), target.sizes());
  return {output, target.reshape_as(output).to(floating)};
}

}  // namespace fulgur::detail
