#include "supervised/class_report.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>

#include "base/file.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "core/features.h"
#include "distributed/access.h"
#include "loggers/csv.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;
using Cells = std::vector<std::vector<std::string>>;

constexpr std::int64_t most_classes_to_report = 1000;
constexpr std::size_t most_classes_to_print = 12;

std::vector<std::string> names_for(const Confusion& confusion, const ClassReport::Names& known) {
  const auto count = static_cast<std::size_t>(confusion.matrix.size(0));
  std::vector<std::string> names = confusion.is_of_labels() ? known.labels : known.classes;
  if (confusion.is_of_labels() && names.size() != count) names.clear();
  while (names.size() < count) names.push_back(std::to_string(names.size()));
  names.resize(count);
  return names;
}

/// Each with a value for every class. As in torchmetrics, a share of nothing is 0.
std::map<std::string, at::Tensor> scores_in(const Confusion& confusion) {
  const at::Tensor counts = confusion.matrix.to(at::kDouble);
  const bool of_labels = confusion.is_of_labels();
  const at::Tensor hits = of_labels ? counts.select(1, 1).select(1, 1) : counts.diagonal();
  const at::Tensor actual = (of_labels ? counts.select(1, 1) : counts).sum(1);
  const at::Tensor predicted = (of_labels ? counts.select(2, 1) : counts.t()).sum(1);
  const auto share_of = [&](const at::Tensor& whole) {
    return confusion.has_nan ? at::full_like(hits, std::numeric_limits<double>::quiet_NaN())
                             : (hits / whole).nan_to_num();
  };
  return {{"f1", share_of((actual + predicted) / 2)}, {"precision", share_of(predicted)}, {"recall", share_of(actual)}};
}

/// With a header, and a row for each true class or label.
Cells cells_of(const Confusion& confusion, const std::vector<std::string>& names) {
  Cells cells{{"label", "true negatives", "false positives", "false negatives", "true positives"}};
  if (!confusion.is_of_labels()) {
    cells = {{"true \\ predicted"}};
    std::ranges::copy(names, std::back_inserter(cells.front()));
  }
  const at::Tensor rows = confusion.matrix.flatten(1);
  const auto counts = rows.accessor<std::int64_t, 2>();
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    std::vector<std::string>& row = cells.emplace_back(1, names[i]);
    for (std::int64_t j = 0; j < rows.size(1); ++j) row.push_back(std::to_string(counts[i][j]));
  }
  return cells;
}

/// Under a name that starts with `stem`, and that no file with other content has.
fs::path write_cells(const Cells& cells, const fs::path& folder, const std::string& stem) {
  std::string content;
  for (std::vector<std::string> row : cells) {
    for (std::string& cell : row) cell = quoted_if_needed(column_for(cell));
    content += join(row, ",") + '\n';
  }
  fs::path path = folder / (stem + ".csv");
  for (int version = 1; fs::exists(path) && !has_content(path, content); ++version)
    path = folder / text("{}-v{}.csv", stem, version);
  make_folder(folder);
  replace_file(path, [&](OutputFile& file) { file.write(content); });
  return path;
}

std::string for_terminal(const Cells& cells) {
  return text("\n{}", trim(table(cells, '<' + std::string(cells.front().size() - 1, '>'))));
}

}  // namespace

/// A number that is the same on all ranks. As a `Metric`, it tells monitors that higher is better.
class ClassReport::Score final : public Metric {
 public:
  Score() : Metric({{"value", Merge::Max}}) {}

  void set(double value) {
    reset();
    add("value", at::scalar_tensor(value, at::kDouble));
  }

  bool higher_is_better() const override { return true; }

 private:
  at::Tensor value_of(const States& states) const override { return states.at("value"); }
};

ClassReport::ClassReport(const std::vector<std::string>& metrics)
    : logs_classes_(std::ranges::count(metrics, "per_class") > 0),
      writes_matrix_(std::ranges::count(metrics, "confusion_matrix") > 0) {}

void ClassReport::update(std::int64_t loader, OutputKind kind, const Compared& pair, std::int64_t ignore_index) {
  const std::int64_t classes = pair.output.dim() > 1 ? pair.output.size(1) : 1;
  require(
      classes <= most_classes_to_report,
      "SupervisedModule: per_class and confusion_matrix take up to {} classes, and the model has {}. Leave them out "
      "of model.metrics.",
      most_classes_to_report, classes);
  auto& [matrix, has_nan] = by_loader_[loader];
  if (!matrix.metric) matrix = make_metric("confusion_matrix", kind, pair, ignore_index);
  matrix.update(pair);
  has_nan = has_nan.defined() ? has_nan.logical_or(pair.output.isnan().any()) : pair.output.isnan().any();
}

std::map<std::int64_t, Confusion> ClassReport::add_up(const Group& group) {
  std::map<std::int64_t, Confusion> own;
  for (const auto& [loader, counting] : std::exchange(by_loader_, {}))
    own[loader] = {counting.matrix.metric->compute().cpu(), counting.has_nan.item<bool>()};
  std::map<std::int64_t, Confusion> all;
  for (const auto& of_process : from_all(group, "adding up the confusion matrix", own)) {
    for (const auto& [loader, more] : of_process) {
      Confusion& sum = all[loader];
      sum = {sum.matrix.defined() ? sum.matrix + more.matrix : more.matrix, sum.has_nan || more.has_nan};
    }
  }
  return all;
}

void ClassReport::log_score(Context& context, const std::string& key, double value) {
  std::shared_ptr<Score>& score = scores_[key];
  if (!score) score = std::make_shared<Score>();
  score->set(value);
  context.log(key, *score, {.add_dataloader_idx = false});
}

void ClassReport::write(Context& context, const std::string& stem, const Confusion& confusion,
                        const std::vector<std::string>& classes) {
  if (!context.is_global_zero() || context.sanity_checking() || is_left_out(Feature::Loggers, context.options()))
    return;
  const bool is_in_fit = context.stage() == Stage::Fit;
  const Cells cells = cells_of(confusion, classes);
  const std::string when = is_in_fit ? text("-epoch={}-step={}", context.current_epoch(), context.global_step()) : "";
  const fs::path file = write_cells(cells, context.log_dir() / "confusion_matrices", stem + when);
  if (confusion.has_nan) warn("some scores are NaN, and {:?} lacks their samples.", file.string());
  if (!is_in_fit) {
    inform("the confusion matrix is in {:?}.{}", file.string(),
           classes.size() <= most_classes_to_print ? for_terminal(cells) : "");
  } else if (!std::exchange(has_named_folder_, true)) {
    inform("each validation's confusion matrix goes into {:?}.", file.parent_path().string());
  }
}

void ClassReport::finish(Context& context, const std::string& part, const Names& names) {
  const std::map<std::int64_t, Confusion> all = add_up(context.group());
  for (const auto& [loader, confusion] : all) {
    const std::vector<std::string> classes = names_for(confusion, names);
    const auto suffix = [&](char separator) {
      return all.size() > 1 ? text("{}dataloader_idx_{}", separator, loader) : "";
    };
    if (writes_matrix_) write(context, part + suffix('-'), confusion, classes);
    if (!logs_classes_) continue;
    for (const auto& [score, values] : scores_in(confusion)) {
      for (std::int64_t i = 0; i < std::ssize(classes); ++i)
        log_score(context, text("{}_{}_{}{}", part, score, classes[i], suffix('/')), values[i].item<double>());
    }
  }
}

}  // namespace fulgur::detail
