#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include <fulgur/data/batch_traits.h>

namespace fulgur {

/// What a `SupervisedModule` takes, and a `FileDataModule` gives.
struct SupervisedBatch {
  std::vector<at::Tensor> inputs{};
  /// May be undefined for prediction, and for a model that computes its own loss.
  at::Tensor target{};
  /// Empty, or one for each sample. They are passed on to the predictions.
  std::vector<std::string> ids{};
  /// Empty, or one for each of `inputs`. Those whose names the model has too may be in any order.
  std::vector<std::string> input_names{};
  /// Whether `target` only numbers classes that have names. A loss for values, such as mse_loss, then refuses it.
  bool target_is_class = false;
  /// The model's input that gets the target, if it computes its own loss and has one of that name.
  std::string target_name{};
  /// The targets of the model's next outputs, whose losses are added to that of `target`. A model that computes its own
  /// loss gets them after that one.
  std::vector<at::Tensor> more_targets{};
  /// Empty, unless the one input is a table in which NaN is a gap. Then it has an entry for each column: how many
  /// categories the column's numbers stand for, or -1 if they are amounts. `normalize` encodes the table by that.
  std::vector<std::int64_t> categories{};
  /// How many classes the target has in all of the data, or 0. A `mlp` has to learn that from the batches otherwise.
  std::int64_t num_classes = 0;
};

template <>
struct BatchTraits<SupervisedBatch> {
  static auto members(SupervisedBatch& batch) {
    return std::tie(batch.inputs, batch.target, batch.ids, batch.more_targets);
  }
};

}  // namespace fulgur
