#include "supervised/array_samples.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <span>

#include <ATen/ATen.h>

#include <fulgur/data/arrays.h>

#include "base/messages.h"
#include "formats/records.h"
#include "formats/table_file.h"
#include "formats/unicode.h"
#include "supervised/placing.h"
#include "supervised/sample_files.h"

namespace fulgur::detail {
namespace {

std::vector<std::string> ids_of(const std::filesystem::path& path, const std::string& name,
                                const std::map<std::string, at::Tensor>& numeric) {
  const auto found = numeric.find(name);
  if (found == numeric.end()) return load_strings(path, name);
  require(found->second.dim() == 1 && at::isIntegralType(found->second.scalar_type(), /*includeBool=*/false),
          "FileDataModule: the ids in {:?} are no list of integers or strings. Name another array than {:?}.",
          path.string(), name);
  const at::Tensor numbers = found->second.to(at::kLong).contiguous();
  std::vector<std::string> ids;
  for (const std::int64_t number : std::span(numbers.const_data_ptr<std::int64_t>(), numbers.numel()))
    ids.push_back(std::to_string(number));
  return ids;
}

/// None unless the target is one list of strings. What else is wrong with it shows when it is read as numbers.
std::vector<std::string> target_texts(const std::filesystem::path& path, const FileDataModuleOptions& options) try {
  return options.target.size() == 1 ? load_strings(path, options.target.front()) : std::vector<std::string>();
} catch (const Error&) {
  return {};
}

/// Doubles, with NaN for a gap: the numbers that all `texts` spell, or else their places among the `classes`.
at::Tensor numbers_for(const std::vector<std::string>& texts, std::vector<std::string>& classes) {
  std::map<std::string, double> values;
  for (const std::string& one : texts) values.try_emplace(composed(trim_cell(one)));
  std::erase_if(values, [](const auto& value) { return is_missing_class(value.first); });
  const bool are_numbers = std::ranges::all_of(std::views::keys(values),
                                               [](const auto& one) { return parse_number<double>(one).has_value(); });
  for (auto& [name, value] : values) {
    value = are_numbers ? parse_number<double>(name).value_or(0) : static_cast<double>(classes.size());
    if (!are_numbers) classes.push_back(name);
  }
  std::vector<double> numbers;
  numbers.reserve(texts.size());
  for (const std::string& one : texts) {
    const auto found = values.find(composed(trim_cell(one)));
    numbers.push_back(found != values.end() ? found->second : std::numeric_limits<double>::quiet_NaN());
  }
  return at::tensor(numbers, at::kDouble);
}

/// All but the target and the id. Of several, one that the model doesn't ask for might give the answer away.
std::vector<std::string> input_arrays(const std::filesystem::path& path,
                                      const std::map<std::string, at::Tensor>& arrays,
                                      const FileDataModuleOptions& options, const ModelNeeds& needs) {
  std::vector<std::string> names;
  std::ranges::copy_if(std::views::keys(arrays), std::back_inserter(names), [&](const std::string& name) {
    return std::ranges::count(options.target, name) == 0 && name != options.id;
  });
  const auto is_asked_for = [&](const std::string& name) {
    return !is_usual_for_target(name) &&
           std::ranges::count(needs.inputs, lowercase(name), [](const auto& input) { return lowercase(input); }) > 0;
  };
  require(names.size() == 1 || (!names.empty() && std::ranges::all_of(names, is_asked_for)),
          "FileDataModule: the inputs in {:?} could be [{}]. List those that the model takes in data.inputs, and name "
          "the target in data.target.",
          path.string(), join(names));
  return names;
}

/// Throws for a target with NaN, unless the options drop its sample.
void drop_missing_targets(const std::filesystem::path& path, const FileDataModuleOptions& options,
                          SupervisedBatch& samples) {
  const std::int64_t all = samples_in(samples);
  at::Tensor lacks = at::zeros({all}, at::kBool);
  for (const at::Tensor& target : targets_of(samples)) lacks |= target.isnan().reshape({all, -1}).any(1);
  const at::Tensor lacking = lacks.nonzero().flatten();
  if (lacking.numel() == 0) return;
  if (!options.drop_missing_targets) {
    refuse_missing_target(text("{:?}, {}[{}]", path.string(), samples.target_name, lacking[0].item<std::int64_t>()),
                          lacking.numel());
  }
  tell_of_dropped(path, lacking.numel(), all);
  const at::Tensor kept = lacks.logical_not().nonzero().flatten();
  for (at::Tensor* rows : tensors_in(samples)) *rows = rows->index_select(0, kept);
}

/// Gives `samples` the inputs that it names, and those of the `targets` that there are.
void fill_from(const std::map<std::string, at::Tensor>& arrays, const std::filesystem::path& path,
               const std::vector<std::string>& targets, SupervisedBatch& samples) {
  const auto rows_of = [&](const std::string& name) { return arrays.at(name).dim() > 0 ? arrays.at(name).size(0) : 0; };
  const auto take = [&](const std::string& name) {
    const std::string& first = samples.input_names.front();
    require(arrays.at(first).dim() == 0 || rows_of(first) > 0,
            "FileDataModule: {:?} has no samples. Check that it was written whole.", path.string());
    require(rows_of(name) > 0 && rows_of(name) == rows_of(first),
            "FileDataModule: in {:?}, {:?} has the shape {}, and {:?} has {}. Each needs a row for every sample.",
            path.string(), name, arrays.at(name).sizes(), first, arrays.at(first).sizes());
    return arrays.at(name);
  };
  std::ranges::transform(samples.input_names, std::back_inserter(samples.inputs), take);
  for (const std::string& name : targets) {
    if (!arrays.contains(name)) break;
    (samples.target.defined() ? samples.more_targets.emplace_back() : samples.target) = take(name);
  }
}

}  // namespace

bool has_text_target(const std::filesystem::path& path, const FileDataModuleOptions& options) {
  return !target_texts(path, options).empty();
}

ArraySamples array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                           const ModelNeeds& needs, const std::vector<std::string>& trained_on, bool needs_id) {
  if (std::ranges::is_permutation(options.inputs, trained_on)) options.inputs = trained_on;
  std::vector<std::string> named = options.inputs;
  if (stage != Stage::Predict) named.insert(named.end(), options.target.begin(), options.target.end());
  // Unless the options say it all, the file has to show what else it has.
  std::map<std::string, at::Tensor> arrays;
  if (options.inputs.empty() || stage == Stage::Predict) arrays = load_arrays(path);
  const std::vector<std::string> texts =
      stage == Stage::Predict ? std::vector<std::string>() : target_texts(path, options);
  std::vector<std::string> classes;
  if (!texts.empty()) arrays[options.target.front()] = numbers_for(texts, classes);
  std::erase_if(named, [&](const std::string& name) { return arrays.contains(name); });
  if (!named.empty()) arrays.merge(load_arrays(path, named));

  if (options.inputs.empty() &&
      std::ranges::all_of(trained_on, [&](const auto& name) { return arrays.contains(name); }))
    options.inputs = trained_on;
  SupervisedBatch samples{
      .input_names = options.inputs.empty() ? input_arrays(path, arrays, options, needs) : options.inputs,
      .target_name = options.target.empty() ? "" : options.target.front()};
  fill_from(arrays, path, options.target, samples);
  if (stage != Stage::Predict && (options.drop_missing_targets || !texts.empty()))
    drop_missing_targets(path, options, samples);
  if (!texts.empty() && samples.target.frac().eq(0).all().item<bool>()) samples.target = samples.target.to(at::kLong);
  try {
    if (stage == Stage::Predict && !options.id.empty()) samples.ids = ids_of(path, options.id, arrays);
  } catch (const Error&) {
    if (needs_id) throw;
  }
  return {std::move(samples), std::move(classes)};
}

}  // namespace fulgur::detail
