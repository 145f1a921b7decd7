#include "supervised/split.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <unordered_map>
#include <utility>

#include <fulgur/device/seed.h>

#include "base/checksum.h"
#include "base/messages.h"
#include "base/random.h"
#include "device/random_state.h"
#include "runs/experiment.h"

namespace fulgur::detail {
namespace {

std::string_view option_for(Stage stage) { return stage == Stage::Test ? "data.test" : "data.val"; }

/// Each sample's class. They are numbered as they first appear, so it doesn't matter how the model numbers them.
std::vector<std::int64_t> strata_of(const at::Tensor& target) {
  const at::Tensor values = target.to(at::kDouble).contiguous();
  std::unordered_map<double, std::int64_t> numbers;
  std::vector<std::int64_t> strata;
  strata.reserve(values.numel());
  for (const double value : std::span(values.const_data_ptr<double>(), values.numel()))
    strata.push_back(numbers.try_emplace(value, std::ssize(numbers)).first->second);
  return strata;
}

std::map<Stage, Indices> samples_by_stage(const DataSplit& split, const std::vector<std::int64_t>& strata) {
  std::vector<Stage> stages(strata.size(), Stage::Fit);
  std::vector<Indices> classes(std::ranges::max(strata) + 1);
  for (const std::int64_t sample : permutation(std::ssize(strata), split.seed))
    classes[strata[sample]].push_back(sample);

  std::vector<std::int64_t> held_out(classes.size());
  for (const Stage stage : {Stage::Test, Stage::Validate}) {
    const double share = split.share_for(stage);
    double due = 0;
    for (std::size_t i = 0; i < classes.size(); ++i) {
      // What rounding gives one class is taken from the next. Each keeps a sample to train on.
      const double own = share * static_cast<double>(classes[i].size());
      const std::int64_t most =
          std::min<std::int64_t>(std::llround(std::ceil(own)), std::ssize(classes[i]) - held_out[i] - 1);
      const auto count = std::clamp<std::int64_t>(std::llround(due + own), 0, most);
      for (const std::int64_t sample : std::span(classes[i]).subspan(held_out[i], count)) stages[sample] = stage;
      held_out[i] += count;
      due += own - static_cast<double>(count);
    }
    require(share == 0 || std::ranges::count(stages, stage) > 0,
            "FileDataModule: {} is {}, and that share of the {} samples is none. Give a larger one, or a file.",
            option_for(stage), share, strata.size());
  }
  std::map<Stage, Indices> parts;
  for (std::int64_t sample = 0; const Stage stage : stages) parts[stage].push_back(sample++);
  return parts;
}

void check_repeats(const DataSplit& earlier, const DataSplit& wanted, const FileDataModuleOptions& options) {
  for (const Stage stage : {Stage::Validate, Stage::Test}) {
    const double then = earlier.share_for(stage);
    const double now = wanted.share_for(stage);
    require(now == 0 || now == then,
            "FileDataModule: {} is {}, and these weights were trained with {} held out for that, so they may have "
            "learnt those samples. Give {}, or train afresh.",
            option_for(stage), now, then > 0 ? text("{}", then) : "nothing",
            then > 0 ? "that share or a file" : "a file of other samples");
  }
  require(options.split_seed.value_or(earlier.seed) == earlier.seed,
          "FileDataModule: data.split_seed is {}, and the data of these weights was split with {}, so samples would "
          "change sides. Leave that option out.",
          wanted.seed, earlier.seed);
  require(wanted.checksum == earlier.checksum,
          "FileDataModule: {:?} or its target has changed since it was split for these weights, so samples would "
          "change sides. Put it back, or give files in data.val and data.test, or train afresh.",
          options.train.string());
}

}  // namespace

Indices first_indices(std::int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void check_shares(const FileDataModuleOptions& options) {
  for (const auto& [stage, data] : {std::pair(Stage::Validate, &options.val), {Stage::Test, &options.test}}) {
    const std::string_view name = *data;
    const bool is_number = parse_number<double>(name.substr(0, name.find_last_not_of('%') + 1)).has_value();
    std::error_code shows_on_opening;
    require(!is_number || data->share() || std::filesystem::exists(*data, shows_on_opening),
            "FileDataModule: {} is {}. Give a share above 0 and below 1, such as 0.2, or a file.", option_for(stage),
            name);
  }
  require(
      options.val.share().value_or(0) + options.test.share().value_or(0) < 1,
      "FileDataModule: the shares {} and {} in data.val and data.test leave nothing to train on. Make them smaller.",
      options.val.string(), options.test.string());
}

std::map<Stage, Indices> Splitter::divide(const FileDataModuleOptions& options, std::int64_t samples,
                                          const at::Tensor& target, bool stratify, bool trains) {
  const bool goes_on = split_ && split_->holds_out() && !is_warm_start_;
  DataSplit wanted{
      .is_stratified = (goes_on ? split_->is_stratified : stratify) && target.defined() && target.numel() == samples,
      .seed = options.split_seed.value_or(is_seeded() ? global_seed() : 0),
      .test = options.test.share().value_or(0),
      .val = options.val.share().value_or(0)};
  const auto strata = wanted.is_stratified ? strata_of(target) : std::vector<std::int64_t>(samples);
  wanted.checksum = crc32_of({reinterpret_cast<const char*>(strata.data()), strata.size() * sizeof(std::int64_t)},
                             content_of(options.train).value_or(0));

  const bool is_same_data = split_ && split_->checksum == wanted.checksum;
  if (is_warm_start_ && wanted.holds_out() && !is_same_data)
    inform("the shares are drawn afresh. Any of their samples that these weights were trained on score too well.");
  const bool repeats =
      wanted.holds_out() ? split_ && (is_same_data || !is_warm_start_) : goes_on && (is_same_data || !trains);
  if (repeats) check_repeats(*split_, wanted, options);
  if (!repeats) split_ = wanted;
  is_warm_start_ = false;
  if (!split_->holds_out()) return {{Stage::Fit, first_indices(samples)}};
  return samples_by_stage(*split_, strata);
}

}  // namespace fulgur::detail
