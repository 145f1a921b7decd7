#pragma once

#include <string_view>

#include <fulgur/metrics/classification.h>

namespace fulgur::detail {

/// A classifier's batch, checked and with one row a sample. Ignored samples stay in it, since dropping them would wait
/// for the device.
struct Samples {
  /// Multiclass: `[N, C]` scores or `[N]` labels. Otherwise `[N, C]` probabilities, where binary has one class.
  at::Tensor predictions;
  /// `[N]` for multiclass, and otherwise `[N, C]`. An ignored target is 0.
  at::Tensor target;
  at::Tensor counts;
  std::int64_t classes;

  /// What was predicted, shaped like `target`.
  at::Tensor labels(const metrics::ClassificationOptions& options) const;
};

/// Both throw in the name of `owner`.
metrics::ClassificationOptions checked(std::string_view owner, metrics::ClassificationOptions options);
Samples samples_of(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target,
                   const metrics::ClassificationOptions& options);

/// `scores` if they all lie from 0 to 1, and otherwise `converted`.
at::Tensor as_probabilities(const at::Tensor& scores, const at::Tensor& converted);

/// Throws if a label is not below `classes`. A device that can assert that does so instead.
void check_labels(std::string_view owner, const at::Tensor& labels, std::int64_t classes);

}  // namespace fulgur::detail
