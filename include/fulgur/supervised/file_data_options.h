#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulgur/config/option.h>
#include <fulgur/data/image_folder.h>
#include <fulgur/data/table.h>

namespace fulgur {

/// One name or several: `"price"`, or `{"width", "height"}`. An empty name is none.
struct NameList : std::vector<std::string> {
  NameList() = default;
  NameList(std::vector<std::string> names) : vector(std::move(names)) { std::erase(*this, ""); }
  NameList(std::initializer_list<std::string> names) : NameList(vector(names)) {}
  NameList(const std::string& name) : NameList(vector(1, name)) {}
  NameList(const char* name) : NameList(std::string(name)) {}
};

/// A file or folder, or a share of the training data: `"val.csv"`, or `0.2`.
struct PathOrShare : std::filesystem::path {
  PathOrShare() = default;
  template <std::convertible_to<std::filesystem::path> Path>
  PathOrShare(const Path& file) : path(file) {}
  PathOrShare(double share);

  /// Set if it is a number above 0 and below 1.
  std::optional<double> share() const;
  operator std::string_view() const { return native(); }
};

struct FileDataModuleOptions {
  /// Samples in a batch of one rank.
  std::int64_t batch_size = 32;
  /// Columns whose numbers are codes, and so are categories as text is. For the target, they are classes.
  std::vector<std::string> categorical{};
  /// Leave out a last training batch that is short.
  bool drop_last = false;
  /// Leave out the samples whose target is missing, rather than stop with an error. Prediction keeps all.
  bool drop_missing_targets = false;
  /// The array or column with the samples' ids, which predictions then carry. Those of images are their paths.
  std::string id{};
  /// How to prepare images. Outside training, none is flipped, and a random crop becomes one of the middle.
  ImageFolderOptions images{};
  /// The arrays that the model takes, or the columns that make up its one input. Empty, all but target and id, though
  /// several arrays must then have the names of the model's inputs.
  std::vector<std::string> inputs{};
  /// Threads that make batches ahead of the step.
  std::int64_t num_workers = 0;
  /// The data to predict on, which needs no target.
  std::filesystem::path predict{};
  /// A new order of the training data in each epoch.
  bool shuffle = true;
  /// What chooses the samples of a share. Unset, it is the run's seed.
  std::optional<std::uint64_t> split_seed{};
  /// How to read tables.
  TableOptions table{};
  /// The array or column to learn, or a list of them. Text holds classes. That of an image is its
  /// subfolder.
  NameList target{};
  /// The test data, or a share of the training data to hold out for it, such as 0.1.
  PathOrShare test{};
  /// The training data: a table, such as CSV or Parquet, an .npz or .safetensors file, or a folder of arrays or images.
  std::filesystem::path train{};
  /// An input whose zeros mark padding, such as attention_mask. Each batch is then cut to its longest row.
  std::string trim{};
  /// Round the length of a trimmed batch up to a multiple of this.
  std::int64_t trim_multiple = 1;
  /// The validation data, or a share of the training data to hold out for it, such as 0.2.
  PathOrShare val{};
};

namespace detail {

template <>
struct Notation<NameList> {
  static constexpr std::string_view type = "text";
  static NameList read(const Value& value, const std::string& where);
  static Value write(const NameList& names);
};

template <>
struct Notation<PathOrShare> {
  static constexpr std::string_view type = "path";
  static PathOrShare read(const Value& value, const std::string& where);
  static Value write(const PathOrShare& data);
};

}  // namespace detail
}  // namespace fulgur
