#include "supervised/losses.h"

#include <algorithm>
#include <array>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

constexpr auto mean = at::Reduction::Mean;

std::optional<at::Tensor> weights_of_bits(const Compared& pair, const LossSettings& settings) {
  const at::Tensor& weights = settings.class_weights;
  return weights.defined() ? std::optional(weights[0] * (1 - pair.target) + weights[1] * pair.target) : std::nullopt;
}

constexpr auto named_losses = std::to_array<NamedLoss>({
    {"cross_entropy ce", OutputKind::ClassScores,
     [](const Compared& pair, const LossSettings& settings) {
       return at::cross_entropy_loss(pair.output, pair.target, settings.class_weights, mean, settings.ignore_index,
                                     settings.label_smoothing);
     }},
    {"nll_loss nll", OutputKind::ClassScores,
     [](const Compared& pair, const LossSettings& settings) {
       return at::nll_loss_nd(pair.output, pair.target, settings.class_weights, mean, settings.ignore_index);
     }},
    {"binary_cross_entropy_with_logits bce_with_logits", OutputKind::BinaryLogits,
     [](const Compared& pair, const LossSettings& settings) {
       return at::binary_cross_entropy_with_logits(pair.output, pair.target, weights_of_bits(pair, settings));
     }},
    {"binary_cross_entropy bce", OutputKind::BinaryProbabilities,
     [](const Compared& pair, const LossSettings& settings) {
       return at::binary_cross_entropy(pair.output, pair.target, weights_of_bits(pair, settings));
     }},
    {"mse_loss mse", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) { return at::mse_loss(pair.output, pair.target); }},
    {"l1_loss l1 mae", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) { return at::l1_loss(pair.output, pair.target); }},
    {"smooth_l1_loss smooth_l1", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) { return at::smooth_l1_loss(pair.output, pair.target); }},
    {"huber_loss huber", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) { return at::huber_loss(pair.output, pair.target); }},
    {"poisson_nll_loss poisson_nll", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) {
       return at::poisson_nll_loss(pair.output, pair.target, /*log_input=*/true, /*full=*/false, /*eps=*/1e-8, mean);
     },
     /*takes_logarithms=*/true},
    {"kl_div", OutputKind::Values,
     [](const Compared& pair, const LossSettings&) {
       return at::kl_div(pair.output, pair.target, at::Reduction::Sum) / pair.output.size(0);
     },
     /*takes_logarithms=*/true, /*is_per_sample=*/true},
});

/// The sizes that tell a shape from another: all but those of 1.
at::DimVector essential(at::IntArrayRef sizes, std::int64_t without_dim = -1) {
  at::DimVector kept;
  for (std::int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (dim != without_dim && sizes[dim] != 1) kept.push_back(sizes[dim]);
  }
  return kept;
}

Compared line_up_classes(const at::Tensor& output, const at::Tensor& target, std::optional<std::int64_t> class_dim) {
  require(output.dim() >= 2 && (output.size(1) > 1 || output.size(-1) > 1),
          "SupervisedModule: the model's output has the shape {}, and this loss needs a score for each class. For a "
          "single score, use binary_cross_entropy_with_logits.",
          output.sizes());
  if (target.is_floating_point() || target.sizes() == output.sizes()) {
    require(target.is_floating_point() && target.sizes() == output.sizes(),
            "SupervisedModule: the target is {} with the shape {}. Store classes as integers, one for each sample, or "
            "as probabilities in floats of the output's shape {}.",
            python_name(target.scalar_type()), target.sizes(), output.sizes());
    require(output.dim() == 2 || class_dim.has_value(),
            "SupervisedModule: output and target have the shape {}, which doesn't tell where the classes are. Set "
            "model.class_dim to 1, or to -1 for the last dimension.",
            output.sizes());
    const at::Tensor probabilities = target.to(output.scalar_type());
    return class_dim == -1 ? Compared{output.flatten(0, -2), probabilities.flatten(0, -2)}
                           : Compared{output, probabilities};
  }
  const auto fits = [&](std::int64_t dim) {
    return class_dim.value_or(dim) == dim && output.size(dim) > 1 &&
           essential(target.sizes()) == essential(output.sizes(), dim < 0 ? output.dim() - 1 : dim);
  };
  const bool fits_second = fits(1);
  const bool fits_last = fits(-1);
  require(fits_second || fits_last,
          "SupervisedModule: the model's output has the shape {}, and the target {}. The target needs the output's "
          "shape without the classes, which are its second or its last dimension, as model.class_dim allows.",
          output.sizes(), target.sizes());
  require(output.dim() == 2 || !fits_second || !fits_last,
          "SupervisedModule: the model's output has the shape {}, so its classes could be the second dimension or the "
          "last. Set model.class_dim to 1, or to -1 for [batch, time, vocabulary].",
          output.sizes());
  if (fits_second) return {output, target.reshape_as(output.select(1, 0)).to(at::kLong)};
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

MeanLoss mean_loss(const NamedLoss& loss, const Compared& pair, const LossSettings& settings) {
  at::Tensor value = loss.compute(pair, settings);
  if (loss.is_per_sample) return {value, as_count(pair.output.size(0), value)};
  if (loss.kind == OutputKind::ClassScores && pair.target.is_floating_point())
    return {value, as_count(pair.target.numel() / pair.target.size(1), value)};
  if (loss.kind != OutputKind::ClassScores || !settings.class_weights.defined())
    return {value, count_of(pair.target, settings.ignore_index)};
  const at::Tensor counts = pair.target != settings.ignore_index;
  return {value, (settings.class_weights.take(pair.target * counts) * counts).sum()};
}

at::Tensor as_count(std::int64_t count, const at::Tensor& beside) {
  return at::full({}, count, beside.options().dtype(at::kLong));
}

at::Tensor count_of(const at::Tensor& target, std::int64_t ignore_index) {
  const bool may_ignore = at::isIntegralType(target.scalar_type(), /*includeBool=*/false);
  return may_ignore ? (target.to(at::kLong) != ignore_index).sum() : as_count(target.numel(), target);
}

Compared line_up(OutputKind kind, const at::Tensor& given, const at::Tensor& target,
                 std::optional<std::int64_t> class_dim) {
  // In 16 bits, a target of 1001 would be one of 1000.
  const at::Tensor output =
      given.is_floating_point() ? given.to(at::promoteTypes(given.scalar_type(), at::kFloat)) : given;
  if (kind == OutputKind::ClassScores) return line_up_classes(output, target, class_dim);
  require(essential(target.sizes()) == essential(output.sizes()),
          "SupervisedModule: the model's output has the shape {}, and the target {}. Give them the same shape, or for "
          "classes use cross_entropy.",
          output.sizes(), target.sizes());
  return {output, target.reshape_as(output).to(output.scalar_type())};
}

void check_target_values(OutputKind kind, const at::Tensor& target) {
  if ((kind != OutputKind::BinaryLogits && kind != OutputKind::BinaryProbabilities) || target.numel() == 0) return;
  const auto [lowest, highest] = at::aminmax(target.to(at::kDouble));
  require(lowest.item<double>() >= 0 && highest.item<double>() <= 1,
          "SupervisedModule: the target has values from {} to {}, and this loss needs them from 0 to 1. Convert them, "
          "or for more than two classes use cross_entropy.",
          lowest.item<double>(), highest.item<double>());
}

}  // namespace fulgur::detail
