// Holds shares of the training data out for validation and test.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <fulgur/core/context.h>
#include <fulgur/supervised/file_data_options.h>

namespace fulgur::detail {

/// The indices of some samples, in ascending order.
using Indices = std::vector<std::int64_t>;

/// From 0 to `count - 1`.
Indices first_indices(std::int64_t count);

/// How the training data of some weights was divided. It is stored with them.
struct DataSplit {
  /// Of the data and its classes. Unset if it is not known.
  std::optional<std::uint32_t> checksum{};
  bool is_stratified = false;
  std::uint64_t seed = 0;
  /// The shares, or 0.
  double test = 0;
  double val = 0;

  double share_for(Stage stage) const { return stage == Stage::Test ? test : val; }
  bool holds_out() const { return test > 0 || val > 0; }
};

/// Throws unless each of `val` and `test` is a file or a share, and something is left to train on.
void check_shares(const FileDataModuleOptions& options);

/// Sees to it that no sample which the weights were trained on is ever held out.
class Splitter {
 public:
  Splitter() = default;
  /// For weights that were trained with `split`. A warm start begins a new run from them.
  Splitter(DataSplit split, bool is_warm_start) : split_(split), is_warm_start_(is_warm_start) {}

  /// Unset before the first division.
  const std::optional<DataSplit>& split() const { return split_; }

  /// The samples of `options.train` for `Stage::Fit`, and for each stage that has a share. A new split keeps the
  /// proportions of the values in `target` if it is to `stratify`. Throws where samples would change sides. A
  /// call that `trains` may go on with other data, if it asks for no share of that.
  std::map<Stage, Indices> divide(const FileDataModuleOptions& options, std::int64_t samples, const at::Tensor& target,
                                  bool stratify, bool trains);

 private:
  std::optional<DataSplit> split_;
  bool is_warm_start_ = false;
};

}  // namespace fulgur::detail
