#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/supervised/supervised_batch.h>

namespace fulgur::detail {

/// What a model tells the data module, which reads files accordingly. The defaults are for a module of the user's own.
struct ModelNeeds {
  /// What the loss takes a target for. With `Either`, the target chooses the loss.
  enum class Target { Unknown, Either, Classes, Amounts };

  /// The names of its inputs, if a file has given it any.
  std::vector<std::string> inputs{};
  /// Whether it fills the gaps of a table and encodes its categories.
  bool prepares_tables = false;
  Target target = Target::Unknown;
  std::int64_t ignore_index = -100;
  /// Whether it gets as many scores as the data has classes.
  bool adapts_to_classes = false;
  /// The shape of its scores for a batch, which it may run to find out. Empty if it can't tell.
  std::function<std::vector<std::int64_t>(const SupervisedBatch&)> shape_of_scores = [](const SupervisedBatch&) {
    return std::vector<std::int64_t>();
  };
};

}  // namespace fulgur::detail
