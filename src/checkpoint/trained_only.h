// Checkpoints that leave out the frozen part of a model.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// The sum, the norm, and a sum that weighs rows by their places. Unlike a checksum, they survive a change of precision
/// or layout.
using Fingerprint = std::array<double, 3>;

/// Keeps track of the parameters that a run has never changed.
class UntrainedParameters {
 public:
  UntrainedParameters() = default;
  /// Starts with all of the module's, or those that are `among` some names.
  explicit UntrainedParameters(const torch::nn::Module& module,
                               const std::optional<std::vector<std::string>>& among = {});

  /// Call it before each optimizer step. It takes no time once all have been trained.
  void note_gradients();
  std::vector<std::string> names() const;
  /// For each key of the `state_dict` that is one of them and frozen, three numbers that tell its values from others.
  State fingerprints(const torch::nn::Module& module) const;

 private:
  struct Entry {
    std::string name;
    at::Tensor tensor;
    /// It counts the writes that no optimizer has made.
    std::int64_t version;
    /// This shows the writes through `data()`, which have no count.
    Fingerprint fingerprint;

    bool is_unchanged() const;
  };

  std::vector<Entry> entries_;
};

/// `checkpoint` without the weights that have `fingerprints`, and with those in their place.
State trained_only(State checkpoint, const State& fingerprints);

/// Puts the module's own values in the place of those that `checkpoint` has left out. If they are not the ones that it
/// was trained with, that is an error, or unless `strict` a warning.
void fill_in_omitted(Checkpoint& checkpoint, const torch::nn::Module& module, bool strict);

}  // namespace fulgur::detail
