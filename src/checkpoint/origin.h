// What a checkpoint says about where it comes from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// A file or a setting that a run is made from. It may come from a variable, so only checksums are kept.
struct Ingredient {
  /// `Base` is the file of weights that the run began from. A `Setting` has only a content.
  enum class Kind { Model, Data, Setting, Base };

  std::string role{};
  Kind kind = Kind::Data;
  /// As it was given, and made absolute. Either may stay when the other changes: a project moves, or a path is spelt
  /// otherwise.
  std::uint32_t name = 0;
  std::uint32_t location = 0;
  /// Of a model's ops and shapes, or of the data. Unset if it is not known.
  std::optional<std::uint32_t> content{};

  static Ingredient named(std::string role, const std::filesystem::path& path, Kind kind);
  bool is_model() const { return kind == Kind::Model; }
  bool has_name_of(const Ingredient& other) const { return name == other.name || location == other.location; }
};

/// Models come first, and then the data, by importance.
using Experiment = std::vector<Ingredient>;

/// What a `CheckpointKeeper` knew.
struct KeeperRecord {
  std::string key{};
  std::string monitor{};
  std::filesystem::path folder{};
  std::filesystem::path best{};
};

/// The one that says what "best" is: the first that ranks by a value and has a file, or else the first that keeps the
/// newest. Null if there is neither.
const KeeperRecord* judge_among(const std::vector<KeeperRecord>& keepers);

struct Origin {
  Experiment experiment{};
  /// See `SplitSeeds`.
  std::map<std::int64_t, std::uint64_t> splits{};
  /// The saved configs that stand for its run.
  std::vector<std::filesystem::path> configs{};
  /// The config's optimizer and scheduler, which a resume has by default.
  Value settings{};
  /// The hyperparameters that are stored as references to variables.
  std::vector<std::string> references{};
  std::vector<KeeperRecord> keepers{};
  /// The monitored values that describe its weights, or without any a value of their validation.
  Scalars scores{};
  /// The entry at the top that says what the weights' inputs and outputs mean, if any.
  std::string meaning{};
  /// The weights and buffers that began finite, and no longer are.
  std::vector<std::string> nonfinite{};
  /// The same for all files with the same weights; 0 if it is not known.
  std::int64_t weights_id = 0;
  /// Whether it was saved only because no other file had the weights with which a fit ended.
  bool is_final = false;
  /// Whether its weights have been through `on_train_end`.
  bool is_after_end = false;
};

}  // namespace fulgur::detail
