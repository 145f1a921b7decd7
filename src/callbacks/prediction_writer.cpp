#include <fulgur/callbacks/prediction_writer.h>

#include <algorithm>

#include <fulgur/state/files.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "core/features.h"
#include "data/batch_ops.h"
#include "distributed/access.h"
#include "distributed/file_transfer.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "predictions-";
constexpr const char* unfinished_mark = "UNFINISHED";

void mark_as_unfinished(const fs::path& folder) {
  detail::replace_file(folder / unfinished_mark, [](detail::OutputFile& file) {
    file.write("These predictions are not whole. Their run is under way, or was stopped.\n");
  });
}

std::vector<fs::path> prediction_files(const fs::path& folder) {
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
  if (is_left_out(detail::Feature::Reports, context.options())) return;
  written_.clear();
  if (context.is_global_zero()) claim_folder(context);
  std::tie(folder_, workplace_) =
      detail::from_rank_zero(context.group(), "choosing the predictions' folder", std::pair(folder_, workplace_));
}

void PredictionWriter::claim_folder(Context& context) {
  if (options_.dirpath.empty()) {
    folder_ = context.log_dir() / "predictions";
    for (int number = 1; !detail::make_folder(folder_); ++number)
      folder_ = context.log_dir() / detail::text("predictions_{}", number);
    workplace_ = folder_;
    return mark_as_unfinished(folder_);
  }
  folder_ = fs::absolute(detail::local_path(options_.dirpath, "predictions"));
  workplace_ = folder_ / ".unfinished";
  lock_ = detail::storage_of(folder_).lock(workplace_, detail::Sharing::Exclusive);
  detail::require(lock_ != nullptr,
                  "PredictionWriter: another run is writing to {:?}. Wait until it has ended, or give this one a "
                  "dirpath of its own.",
                  folder_.string());
  detail::remove_files(prediction_files(workplace_));
}

void PredictionWriter::save(const State& predictions, const std::string& name) {
  save_file(predictions, workplace_ / written_.emplace_back(name));
}

void PredictionWriter::collect_from_other_disks(Context& context) const {
  const auto by_rank = detail::to_rank_zero(context.group(), "writing predictions", written_);
  std::vector<std::pair<std::int64_t, std::string>> absent;
  for (std::int64_t rank = 1; rank < std::ssize(by_rank); ++rank) {
    for (const std::string& name : by_rank[rank]) {
      if (!fs::exists(workplace_ / name)) absent.emplace_back(rank, name);
    }
  }
  for (const auto& [rank, name] : detail::from_rank_zero(context.group(), "writing predictions", absent)) {
    const fs::path file = workplace_ / name;
    const auto send = [&](const detail::Sink& sink) { detail::write_torch_zip(load_file(file), sink); };
    detail::transfer_file(context.group(), rank, send, context.is_global_zero() ? std::optional(file) : std::nullopt);
    if (rank == context.global_rank()) detail::remove_files({file}, folder_.parent_path());
  }
}

void PredictionWriter::publish() const {
  if (workplace_ != folder_) {
    mark_as_unfinished(folder_);
    // Those of a longer loader would pass for this call's.
    for (const fs::path& file : prediction_files(folder_)) fs::remove(file);
    for (const fs::path& file : prediction_files(workplace_)) fs::rename(file, folder_ / file.filename());
    fs::remove_all(workplace_);
  }
  fs::remove(folder_ / unfinished_mark);
  detail::inform("the predictions are in {:?}.", folder_.string());
}

void PredictionWriter::on_exception(Context&, const Event&) { lock_.reset(); }

void PredictionWriter::on_predict_batch_end(Context& context, const Event& event) {
  State copy = detail::snapshot(content(context, event));
  if (is_left_out(detail::Feature::Reports, context.options())) return;
  const std::int64_t loader = event.step.dataloader_idx;
  const std::int64_t batch = event.step.batch_idx * context.world_size() + context.global_rank();
  if (options_.write_interval == WriteInterval::Epoch) {
    kept_[{loader, batch}] = std::move(copy);
  } else {
    save(copy, detail::text("{}{}-{:06}.pt", prefix, loader, batch));
  }
}

void PredictionWriter::on_predict_epoch_end(Context& context, const Event&) {
  if (is_left_out(detail::Feature::Reports, context.options())) return;
  decltype(kept_) all;
  for (auto& one : detail::to_rank_zero(context.group(), "writing predictions", std::exchange(kept_, {})))
    all.merge(one);
  std::map<std::int64_t, State::List> by_loader;
  for (auto& [place, batch] : all) by_loader[place.first].push_back(std::move(batch));
  for (auto& [loader, batches] : by_loader) save(std::move(batches), detail::text("{}{}.pt", prefix, loader));
  collect_from_other_disks(context);
  if (context.is_global_zero()) publish();
  lock_.reset();
  detail::meet(context.group(), "writing predictions");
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
