#include "supervised/sample_reader.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/messages.h"
#include "supervised/array_samples.h"
#include "supervised/meaning.h"
#include "supervised/sample_files.h"
#include "supervised/sample_loaders.h"
#include "supervised/targets.h"

namespace fulgur::detail {
namespace {

void check_categorical(const Table& table, const FileDataModuleOptions& options, bool is_coded) {
  for (const std::string& column : options.categorical) {
    table.position(column);
    require(
        is_coded || is_among(table, column, options.target),
        "FileDataModule: data.categorical has {:?}, and this model takes plain numbers. Set model.normalize to true.",
        column);
  }
}

void check_same_categorical(const FileDataModuleOptions& given, const std::vector<std::string>& columns,
                            const std::vector<ColumnCode>& codes) {
  for (const std::string& name : given.categorical) {
    const auto column = std::ranges::find(columns, plain_name(name), plain_name);
    require(
        column == columns.end() || (!codes.empty() && codes[column - columns.begin()].kind == ColumnCode::Kind::Text),
        "its model was trained with {:?} as numbers, and data.categorical has that column. Take it out.", name);
  }
}

bool holds_integers(const at::Tensor& target) {
  return target.defined() && at::isIntegralType(target.scalar_type(), /*includeBool=*/false);
}

}  // namespace

bool SampleReader::has_to_learn(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs) const {
  const SampleFormat format = format_of_samples(path);
  if (format == SampleFormat::Table) return columns_.empty() || !knows_classes_;
  if (knows_classes_ || stage == Stage::Predict) return false;
  return format == SampleFormat::Images || needs.target == ModelNeeds::Target::Classes ||
         has_text_target(path, options_);
}

bool SampleReader::learn_classes(const std::vector<std::string>& found) {
  knows_classes_ = true;
  const bool merges = is_warm_start_ && !classes_.empty() && !found.empty() &&
                      (has_images_ || are_numbered(classes_) || !are_numbered(found));
  classes_ = merges ? with_new_classes(classes_, found) : found;
  return !merges && are_numbered(found);
}

SupervisedBatch SampleReader::read_table(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs,
                                         const Choose& choose) {
  const bool learns_columns = columns_.empty();
  const bool is_coded = learns_columns ? needs.prepares_tables : !codes_.empty();
  FileDataModuleOptions options = options_;
  if (is_coded) options.table.missing = options.table.missing.value_or(std::numeric_limits<double>::quiet_NaN());
  const Table table = table_for(path, options, stage);
  if (learns_columns && stage != Stage::Predict) check_categorical(table, options, is_coded);
  const std::vector<std::string> columns = learns_columns ? input_columns(table, options) : columns_;
  check_target_is_no_input(table, columns, options, way_out_);

  // The target comes first, since a split goes by it, and the inputs are learnt from one side of the split.
  SupervisedBatch samples;
  const bool learns_classes = !knows_classes_ && stage != Stage::Predict;
  const bool has_numbered = learns_classes && learn_classes(target_classes(table, options, needs));
  if (stage != Stage::Predict) read_target(table, options.target, classes_, needs, samples);
  if (learns_classes) tell_of_target(options.target, classes_, needs);
  if (stage == Stage::Fit) has_integer_target_ = holds_integers(samples.target);
  const Indices rows = choose(samples, table.size());
  if (learns_columns && is_coded) codes_ = learn_codes(table, columns, options.categorical, rows);
  columns_ = columns;

  samples.categories = category_counts(codes_);
  samples.inputs = {
      is_coded
          ? read_coded(table, columns, codes_, /*tells_of_unknown=*/stage != Stage::Fit || is_warm_start_)
          : read_numbers(table, columns, "A model that is trained with model.normalize true takes text and gaps.")};
  if (has_numbered) {
    classes_ = classes_of_scores(classes_, first_batch(samples, options), needs);
    read_target(table, options.target, classes_, needs, samples);
  }
  // An id that only the weights name may be lacking.
  if (stage == Stage::Predict && (!given_.id.empty() || table.has(options.id))) samples.ids = table.strings(options.id);
  return samples;
}

SupervisedBatch SampleReader::read_arrays(const std::filesystem::path& path, Stage stage, const ModelNeeds& needs) {
  if (stage == Stage::Fit && arrays_.empty()) arrays_ = options_.inputs;
  ArraySamples found = array_samples(path, options_, stage, needs, arrays_, /*needs_id=*/!given_.id.empty());
  SupervisedBatch samples = std::move(found.samples);
  if (stage == Stage::Predict) return samples;
  if (stage == Stage::Fit && arrays_.empty() && samples.inputs.size() > 1) arrays_ = samples.input_names;
  if (stage == Stage::Fit) has_integer_target_ = holds_integers(samples.target);
  if (!found.classes.empty()) {
    if (!knows_classes_) {
      learn_classes(found.classes);
      tell_of_target(options_.target, classes_, needs);
    }
    rename_target(found.classes, classes_, samples);
    return samples;
  }
  if (!knows_classes_ && learn_classes(target_classes(samples, needs)))
    classes_ = classes_of_scores(classes_, first_batch(samples, options_), needs);
  if (!has_images_) renumber_target(classes_, samples);
  if (stage == Stage::Fit) count_classes(needs, samples);
  return samples;
}

ImageFolder SampleReader::read_images(const std::filesystem::path& path, Stage stage) {
  has_images_ = true;
  if (stage != Stage::Predict && (!knows_classes_ || classes_.empty()))
    learn_classes(given_.images.classes.empty() ? ImageFolder(path).classes() : given_.images.classes);
  ImageFolder::Options images = image_options_for(stage, options_.images);
  images.classes = classes_;
  return stage == Stage::Predict ? ImageFolder::unlabeled(path, images) : ImageFolder(path, images);
}

State SampleReader::state_dict() const {
  const std::optional<double>& missing = options_.table.missing;
  State state = State::Dict{{"classes", State::of(classes_)},
                            {"columns", State::of(columns_)},
                            {"arrays", State::of(arrays_)},
                            {"id", options_.id},
                            {"target", Notation<NameList>::write(options_.target)},
                            {"missing", missing ? State(text("{}", *missing)) : State()}};
  if (!codes_.empty()) state["codes"] = State::of(codes_);
  if (has_integer_target_ && classes_.empty()) state["has_integer_target"] = true;
  if (has_images_) state["images"] = State::of(options_.images);
  return state;
}

void SampleReader::load_state_dict(const State& state, Stage stage, bool is_warm_start, bool is_exported) {
  const auto saved = [&]<class T>(std::string_view key, const T& otherwise) {
    return state.find(key) && !state.at(key).is_null() ? state.at(key).as<T>() : otherwise;
  };
  using Names = std::vector<std::string>;
  SampleReader next(given_);
  next.classes_ = saved("classes", Names());
  next.columns_ = saved("columns", Names());
  next.codes_ = saved("codes", std::vector<ColumnCode>());
  next.arrays_ = saved("arrays", Names());
  next.has_images_ = state.find("images") != nullptr;
  next.has_integer_target_ = saved("has_integer_target", false);
  next.knows_classes_ = !is_warm_start;
  next.is_warm_start_ = is_warm_start;
  if (is_exported) next.way_out_ = "train afresh";
  require(next.codes_.empty() || next.codes_.size() == next.columns_.size(),
          "it is damaged: it has {} columns, and codes for {}.", next.columns_.size(), next.codes_.size());

  check_same_list("data.inputs", given_.inputs, next.columns_, next.way_out_);
  check_same_categorical(given_, next.columns_, next.codes_);
  // A run that began from other weights may have numbered the classes that it was given otherwise.
  const auto is_known = [&](const std::string& name) { return std::ranges::count(next.classes_, name) > 0; };
  const bool resumes_with_known = stage == Stage::Fit && std::ranges::all_of(given_.images.classes, is_known);
  if (!is_warm_start && !resumes_with_known)
    check_same_list("data.images.classes", given_.images.classes, next.classes_, next.way_out_);

  FileDataModuleOptions& options = next.options_;
  if (next.has_images_)
    options.images = reconciled(given_.images, saved("images", ImageFolder::Options()), stage, is_warm_start);
  if (const auto missing = parse_number<double>(saved("missing", std::string()))) {
    require(text("{}", given_.table.missing.value_or(*missing)) == text("{}", *missing),
            "its model was trained with {} for a missing cell, and data.table.missing is {}. Leave that option out.",
            *missing, given_.table.missing.value_or(0));
    options.table.missing = missing;
  }
  require(next.codes_.empty() || !given_.table.missing || !saved("missing", std::string()).empty(),
          "its model fills gaps itself, and data.table.missing is set. Leave that option out.");
  const Value target = saved("target", Value(""));
  const NameList targets = target.get_if<std::string>() ? NameList(read_text(target, "")) : saved("target", Names());
  // Each output stands for one of them.
  if (targets.size() > 1 && !is_warm_start) check_same_list("data.target", given_.target, targets, next.way_out_);
  if (options.target.empty()) options.target = targets;
  if (options.id.empty()) options.id = saved("id", std::string());
  *this = std::move(next);
}

}  // namespace fulgur::detail
