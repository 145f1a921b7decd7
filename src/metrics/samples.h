#pragma once

#include <string_view>

#include <fulgur/metrics/classification.h>

namespace fulgur::detail {

/// A classifier's batch, checked and with one row a sample. Ignored samples stay in it, since dropping them would wait
/// for the device.
struct Samples {
  /// Multiclass: `[N, C]` scores or `[N]` labels. Otherwise `[N, C]` scores, where binary has one class.
  at::Tensor predictions;
  /// `[N]` for multiclass, and otherwise `[N, C]`. An ignored target is 0.
  at::Tensor target;
  at::Tensor counts;
  std::int64_t classes;

  /// Shaped like `target`: what was predicted, and whether that is NaN.
  at::Tensor labels(const metrics::ClassificationOptions& options, bool from_logits) const;
  at::Tensor is_nan() const;
  /// Whether the scores that count are logits, going by the option or else by this batch alone. It has one element.
  at::Tensor are_logits(const metrics::ClassificationOptions& options) const;
};

/// Both throw in the name of `owner`.
metrics::ClassificationOptions checked(std::string_view owner, metrics::ClassificationOptions options);
Samples samples_of(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target,
                   const metrics::ClassificationOptions& options);

/// Throws if a label is not below `classes`. A device that can assert that does so instead.
void check_labels(std::string_view owner, const at::Tensor& labels, std::int64_t classes);

}  // namespace fulgur::detail
