#include "plot/best.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <fnmatch.h>
#include <ranges>
#include <set>

#include "base/text.h"

namespace fulgur::tool {
namespace {

constexpr std::string_view lower_is_better = "cer err error loss mae mape mse nll perplexity ppl rmse wer";
constexpr std::string_view higher_is_better =
    "acc accuracy auc auroc bleu dice f1 iou miou precision psnr r2 recall reward ssim";
/// `neg_loss`, `loss_scale` and `acc_std` are no loss and no accuracy.
constexpr std::string_view changes_the_meaning = "coef count diff gap lr neg negative scale std time var weight";

/// `val/MeanAcc1` has the words val, mean and acc1.
std::vector<std::string> words_in(const std::string& key) {
  std::vector<std::string> words(1);
  unsigned char previous = 0;
  for (const unsigned char letter : key) {
    if (std::isalnum(letter) == 0 || (std::isupper(letter) != 0 && std::islower(previous) != 0)) words.emplace_back();
    if (std::isalnum(letter) != 0) words.back() += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return words;
}

std::set<Best> by_words(const std::string& key) {
  const std::vector<std::string> words = words_in(key);
  const auto has_one_of = [&](std::string_view list) {
    const auto fits = [](std::string_view word, std::string_view known) {
      return word == known || word.substr(0, word.find_last_not_of("0123456789") + 1) == known;
    };
    return std::ranges::find_first_of(words, detail::split(list, ' '), fits) != words.end();
  };
  std::set<Best> votes;
  if (has_one_of(changes_the_meaning)) return votes;
  if (has_one_of(lower_is_better)) votes.insert(Best::Min);
  if (has_one_of(higher_is_better)) votes.insert(Best::Max);
  return votes;
}

std::set<Best> by_callbacks(const std::string& key, const Runs& runs) {
  std::set<Best> votes;
  const auto ask = [&](const Value& callback) {
    const Value* options = callback.find("init_args");
    const Value* monitor = options ? options->find("monitor") : nullptr;
    const Value* mode = options ? options->find("mode") : nullptr;
    if (!monitor || !mode || *monitor != key) return;
    if (*mode == "min") votes.insert(Best::Min);
    if (*mode == "max") votes.insert(Best::Max);
  };
  for (const LoggedRun* run : runs) {
    const Value* callbacks = run->trainer.find("callbacks");
    if (!callbacks) continue;
    ask(*callbacks);  // Lightning allows one without a list.
    if (const auto* list = callbacks->get_if<Value::List>()) std::ranges::for_each(*list, ask);
  }
  return votes;
}

}  // namespace

bool matches(const std::string& pattern, const std::string& key) {
  return pattern == key || ::fnmatch(pattern.c_str(), key.c_str(), 0) == 0;
}

std::optional<Best> best_for(const std::string& key, std::span<const BestRule> rules, const Runs& runs) {
  for (const BestRule& rule : std::views::reverse(rules)) {
    if (matches(rule.pattern, key)) return rule.best;
  }
  std::set<Best> votes = by_callbacks(key, runs);
  if (votes.empty()) votes = by_words(key);
  return votes.size() == 1 ? std::optional(*votes.begin()) : std::nullopt;
}

std::optional<Point> best_point(const LoggedRun& run, const std::string& key, Best best) {
  if (!run.curves.contains(key)) return std::nullopt;
  std::optional<Point> found;
  for (const Point& point : run.curves.at(key)) {
    if (!std::isfinite(point.value)) continue;
    if (!found || (best == Best::Min ? point.value < found->value : point.value > found->value)) found = point;
  }
  return found;
}

}  // namespace fulgur::tool
