// What the folders of Transformers and of PEFT have in common. The errors speak of the original as "it".
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/state/state.h>

namespace fulgur::detail {

/// The shape of each tensor in a file of weights, or in the shards of an index.
std::map<std::string, std::vector<std::int64_t>> shapes_in(const std::filesystem::path& file);

/// Where a model's weights are within those of a module that wraps it.
struct KeyMatch {
  /// Empty, or with a dot at its end.
  std::string prefix{};
  /// How many of the model's keys are there.
  std::size_t count = 0;
  /// Another prefix that has as many, if there is one.
  std::optional<std::string> rival{};
};

KeyMatch match_keys(const std::vector<std::string>& trained, const std::vector<std::string>& original);

struct PretrainedFolder {
  /// Writes all of it or nothing, with the files of `original` that are no weights.
  void write(const std::filesystem::path& original, const std::filesystem::path& target) const;

  std::string weights_name;
  State::Dict weights{};
  /// Those of the wrapper, which go into a file of their own.
  State::Dict other_weights{};
  /// It replaces the original's "config.json", unless it is null.
  Value config{};
};

}  // namespace fulgur::detail
