#include "supervised/meaning.h"

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "config/json.h"
#include "formats/unicode.h"
#include "supervised/sample_files.h"

namespace fulgur::detail {
namespace {

/// As in "mean [0.5] rather than [0.4]".
std::vector<std::string> differences(const ImageFolderOptions& given, const ImageFolderOptions& saved) {
  const auto steps = [](ImageFolderOptions options) {
    // One number stands for all sides and channels.
    const auto spell_out = [](auto& numbers, std::size_t count) {
      if (numbers.size() == 1) numbers.assign(count, +numbers.front());
    };
    for (auto* size : {&options.center_crop, &options.random_crop, &options.random_resized_crop}) spell_out(*size, 2);
    for (auto* numbers : {&options.mean, &options.std}) spell_out(*numbers, 3);
    return to_value(options);
  };
  const Value now = steps(given);
  const Value then = steps(saved);
  std::vector<std::string> found;
  for (const char* key :
       {"center_crop", "exif_orientation", "mean", "random_crop", "random_resized_crop", "resize", "std"}) {
    if (*now.find(key) != *then.find(key))
      found.push_back(text("{} {} rather than {}", key, to_json(*now.find(key)), to_json(*then.find(key))));
  }
  return found;
}

}  // namespace

ImageFolderOptions reconciled(const ImageFolderOptions& given, const ImageFolderOptions& saved, Stage stage,
                              bool may_differ) {
  ImageFolderOptions merged = given;
  const auto fill = [](auto& option, const auto& earlier) {
    if (option.empty()) option = earlier;
  };
  fill(merged.mean, saved.mean);
  fill(merged.std, saved.std);
  fill(merged.resize, saved.resize);
  // A new run may crop in another way, and then the old ones must go.
  const bool has_crop = !given.center_crop.empty() || !given.random_crop.empty() || !given.random_resized_crop.empty();
  if (!has_crop || !may_differ) {
    fill(merged.center_crop, saved.center_crop);
    fill(merged.random_crop, saved.random_crop);
    fill(merged.random_resized_crop, saved.random_resized_crop);
  }
  merged.exif_orientation = given.exif_orientation && (saved.exif_orientation || may_differ);
  std::vector<std::string> found =
      differences(image_options_for(Stage::Test, merged), image_options_for(Stage::Test, saved));
  if (found.empty() && stage == Stage::Fit)
    found = differences(image_options_for(stage, merged), image_options_for(stage, saved));
  if (found.empty()) return merged;
  require(may_differ,
          "its model was trained on images that were prepared otherwise: data.images gives {}. Leave those options "
          "out, or to train with them start a new run with weights_path.",
          join(found));
  inform("images are prepared otherwise than these weights were trained on: {}.", join(found));
  return merged;
}

std::string plain_name(const std::string& name) { return lowercase(composed(name)); }

void check_same_list(std::string_view option, const std::vector<std::string>& given,
                     const std::vector<std::string>& saved, std::string_view way_out) {
  require(
      given.empty() || saved.empty() || std::ranges::equal(given, saved, {}, plain_name, plain_name),
      "its model was trained with [{:.300}], and {} is [{:.300}]. Leave that option out, or if the model is to take "
      "others now, {}.",
      join(saved), option, join(given), way_out);
}

std::vector<std::string> with_new_classes(std::vector<std::string> known, const std::vector<std::string>& found) {
  std::set<std::string> present;
  std::ranges::transform(found, std::inserter(present, present.end()), composed);
  std::set<std::string> old;
  std::ranges::transform(known, std::inserter(old, old.end()), composed);
  std::vector<std::string> news;
  std::size_t number = 0;
  for (const std::string& name : found) {
    if (old.contains(composed(name))) continue;
    while (number < known.size() && present.contains(composed(known[number]))) ++number;
    news.push_back(
        text("{:?} is {}{}", name, number, number < known.size() ? text(" in place of {:?}", known[number]) : ""));
    (number < known.size() ? known[number] : known.emplace_back()) = name;
  }
  if (!news.empty()) inform("the data has classes that these weights don't know: {:.1000}.", join(news));
  return known;
}

}  // namespace fulgur::detail
