#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <fulgur/state/state.h>

#include "supervised/model_needs.h"
#include "supervised/split.h"
#include "supervised/table_columns.h"

namespace fulgur::detail {

/// Reads all files of a `FileDataModule` alike. It learns their columns and classes from the first that it reads, or
/// takes them from the weights.
class SampleReader {
 public:
  /// Given the target of all samples, returns those to learn from.
  using Choose = std::function<Indices(const SupervisedBatch& samples, std::int64_t count)>;

  explicit SampleReader(const FileDataModuleOptions& given)
      : given_(given), options_(given), classes_(given.images.classes) {}

  /// With what the weights have added.
  const FileDataModuleOptions& options() const { return options_; }
  const std::vector<std::string>& classes() const { return classes_; }
  bool has_integer_target() const { return has_integer_target_; }
  /// Whether it has yet to learn how to read `path`. It should then read the training data first.
  bool has_to_learn(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs) const;

  /// Only the samples of `Stage::Predict` have ids, and they may lack the target.
  SupervisedBatch read_table(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs,
                             const Choose& choose);
  SupervisedBatch read_arrays(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs);
  ImageFolder read_images(const std::filesystem::path& path, Stage stage);

  State state_dict() const;
  /// Throws if an option contradicts `state`, and then changes nothing.
  void load_state_dict(const State& state, Stage stage, bool is_warm_start, bool is_exported);

 private:
  /// Returns whether their numbers have yet to be matched with the model's scores.
  bool learn_classes(const std::vector<std::string>& found);

  FileDataModuleOptions given_;
  FileDataModuleOptions options_;
  std::vector<std::string> classes_;
  std::vector<std::string> columns_;
  /// One for each column, or none if the model takes plain numbers.
  std::vector<ColumnCode> codes_;
  /// The arrays that the model was trained on, if they were listed or are several.
  std::vector<std::string> arrays_;
  bool has_images_ = false;
  bool has_integer_target_ = false;
  /// Whether the classes are settled. In a warm start they are not, since the data may bring new ones.
  bool knows_classes_ = false;
  bool is_warm_start_ = false;
  /// How to get round what the weights know. That of an exported model holds whether or not loading is strict.
  std::string_view way_out_ = "turn strict off";
};

}  // namespace fulgur::detail
