#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fulgur/supervised/file_data_options.h>

#include "supervised/model_needs.h"

namespace fulgur::detail {

/// Cuts the padding at the end off a batch of tokens. It cuts all arrays that are as wide as the mask, and only columns
/// in which each has nothing but its own padding. So labels that are longer than their inputs stay whole.
class Trimmer {
 public:
  /// For batches of `samples`, such as `example`.
  Trimmer(SupervisedBatch samples, const SupervisedBatch& example, const FileDataModuleOptions& options,
          const ModelNeeds& needs);

  void trim(SupervisedBatch& batch) const;

 private:
  std::int64_t width_ = 0;
  std::int64_t multiple_;
  /// What each of a batch's tensors is padded with. Unset for one that stays whole.
  std::vector<std::optional<double>> paddings_;
  /// With as many tokens as classes, the shape of the scores wouldn't tell which is which.
  std::vector<std::int64_t> avoided_lengths_;
};

}  // namespace fulgur::detail
