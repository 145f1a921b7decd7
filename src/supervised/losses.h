#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// What a model's output stands for.
enum class OutputKind {
  /// A score for each class, of which the target names one.
  ClassScores,
  /// The target is 0 or 1 for each value.
  BinaryLogits,
  BinaryProbabilities,
  Values,
};

/// A model's output and its target, in the shapes that PyTorch's losses take.
struct Compared {
  at::Tensor output;
  at::Tensor target;
};

struct LossSettings {
  std::int64_t ignore_index;
  /// Undefined, or one for each class. A binary loss has two, for the targets 0 and 1.
  at::Tensor class_weights{};
  double label_smoothing = 0;
};

struct NamedLoss {
  /// That of `torch.nn.functional`, and then the short ones.
  std::string_view names;
  OutputKind kind;
  at::Tensor (*compute)(const Compared& pair, const LossSettings& settings);
  /// Whether the output is the logarithm of what is compared with the target.
  bool takes_logarithms = false;
  /// Whether it is a mean over the samples, rather than over all elements.
  bool is_per_sample = false;
};

/// A loss, and how many elements it is the mean of. Where classes have weights, that is the sum of theirs.
struct MeanLoss {
  at::Tensor value;
  at::Tensor count;
};

MeanLoss mean_loss(const NamedLoss& loss, const Compared& pair, const LossSettings& settings);
/// `count` as a tensor on the device of `beside`.
at::Tensor as_count(std::int64_t count, const at::Tensor& beside);
/// The elements of `target` that count: all values, or the classes other than `ignore_index`.
at::Tensor count_of(const at::Tensor& target, std::int64_t ignore_index);

/// Throws if there is none.
const NamedLoss& find_loss(const std::string& name);

/// Classes go from `class_dim` to dimension 1, and a target of values gets the output's shape. Both have 32 bits
/// or more. Throws where PyTorch would broadcast, and where the classes could be in either of two dimensions.
Compared line_up(OutputKind kind, const at::Tensor& given, const at::Tensor& target,
                 std::optional<std::int64_t> class_dim);

/// Throws if `target` has values that make no sense for this kind of output, and that PyTorch would take all the same.
void check_target_values(OutputKind kind, const at::Tensor& target);

}  // namespace fulgur::detail
