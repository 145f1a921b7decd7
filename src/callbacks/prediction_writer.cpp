#include <fulgur/callbacks/prediction_writer.h>

#include <algorithm>

#include <fulgur/state/files.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "data/batch_ops.h"
#include "distributed/access.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "predictions-";

std::vector<fs::path> earlier_files(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string stem = entry.path().stem();
    if (entry.path().extension() != ".pt" || !stem.starts_with(prefix)) continue;
    const auto numbers = detail::split(std::string_view(stem).substr(prefix.size()), '-');
    const auto is_number = [](std::string_view digits) {
      return detail::parse_number<std::int64_t>(digits).has_value();
    };
    if (numbers.size() <= 2 && std::ranges::all_of(numbers, is_number)) found.push_back(entry.path());
  }
  return found;
}

}  // namespace

void PredictionWriter::on_predict_start(Context& context, const Event&) {
  kept_.clear();
  if (context.options().fast_dev_run > 0) return;
  folder_ = options_.dirpath.empty() ? context.log_dir() / "predictions"
                                     : detail::local_path(options_.dirpath, "predictions");
  if (context.is_global_zero()) {
    detail::make_folder(folder_);
    // Those of a longer loader would pass for this call's.
    detail::remove_files(earlier_files(folder_));
  }
  detail::meet(context.group(), "clearing the predictions' folder");
}

void PredictionWriter::on_predict_batch_end(Context& context, const Event& event) {
  State copy = detail::snapshot(content(context, event));
  if (context.options().fast_dev_run > 0) return;
  const std::int64_t loader = event.step.dataloader_idx;
  const std::int64_t batch = event.step.batch_idx * context.world_size() + context.global_rank();
  if (options_.write_interval == WriteInterval::Epoch) {
    kept_[{loader, batch}] = std::move(copy);
  } else {
    save_file(copy, folder_ / detail::text("{}{}-{:06}.pt", prefix, loader, batch));
  }
}

void PredictionWriter::on_predict_epoch_end(Context& context, const Event&) {
  if (options_.write_interval != WriteInterval::Epoch) return;
  decltype(kept_) all;
  for (auto& one : detail::to_rank_zero(context.group(), "writing predictions", std::exchange(kept_, {})))
    all.merge(one);
  std::map<std::int64_t, State::List> by_loader;
  for (auto& [place, batch] : all) by_loader[place.first].push_back(std::move(batch));
  for (auto& [loader, batches] : by_loader)
    save_file(std::move(batches), folder_ / detail::text("{}{}.pt", prefix, loader));
}

State PredictionWriter::content(Context&, const Event& event) const {
  if (const auto other = detail::first_non_column(event.prediction)) {
    detail::fail(
        "PredictionWriter: a prediction holds a {}, and only tensors and vectors of strings are stored by default. "
        "Derive from the callback, and override content().",
        *other);
  }
  State::List columns;
  detail::BatchAccess::walk(
      event.prediction, [&](const at::Tensor& tensor) { columns.emplace_back(tensor); },
      [&](const std::vector<std::string>& texts) {
        if (!texts.empty()) columns.push_back(State::of(texts));
      },
      [](const std::type_info&, std::span<const std::byte>) {});
  return columns;
}

}  // namespace fulgur
