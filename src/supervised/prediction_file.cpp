#include <fulgur/supervised/prediction_file.h>

#include <algorithm>
#include <utility>

#include <torch/nn/module.h>

#include <fulgur/supervised/file_data_module.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "core/access.h"
#include "core/features.h"
#include "distributed/access.h"
#include "loops/call_parts.h"
#include "supervised/placing.h"
#include "supervised/predicted_columns.h"

namespace fulgur {
namespace {

/// Collective. Rank 0 gets the batches of all ranks, which have taken turns. They come a few at a time.
void interleave(const Group& group, detail::Spool& own, detail::Spool& all) {
  constexpr std::string_view purpose = "writing predictions";
  constexpr std::size_t bytes_at_a_time = 1U << 20U;
  const std::size_t turns = std::ranges::max(detail::from_all(group, purpose, own.size()));
  const std::size_t longest = std::ranges::max(detail::from_all(group, purpose, own.longest()));
  const std::size_t at_a_time = 1 + bytes_at_a_time / (longest + 1);
  own.rewind();
  for (std::size_t turn = 0; turn < turns; turn += at_a_time) {
    std::vector<std::string> batches;
    while (batches.size() < at_a_time && turn + batches.size() < own.size()) batches.push_back(*own.next());
    const auto by_rank = detail::to_rank_zero(group, purpose, std::move(batches));
    for (std::size_t i = 0; i < at_a_time; ++i) {
      for (const std::vector<std::string>& of_rank : by_rank) {
        if (i < of_rank.size()) all.add(of_rank[i]);
      }
    }
  }
}

/// The temporary folder may be in memory, so it serves only a node that lacks the file's.
std::filesystem::path folder_to_wait_in(const std::filesystem::path& file) {
  return is_directory(file.parent_path()) ? file.parent_path() : std::filesystem::temp_directory_path();
}

/// Null for any other data.
const FileDataModule* files_in(Context& context) {
  return dynamic_cast<const FileDataModule*>(&detail::data_module_of(context));
}

FileDataModule::OutputNames output_names_in(Context& context) {
  return files_in(context) ? files_in(context)->output_names() : FileDataModule::OutputNames();
}

}  // namespace

PredictionFile::PredictionFile(const std::filesystem::path& path) {
  detail::check_result_file(detail::local_path(path, "predictions"));
  path_ = absolute(path);
}

PredictionFile::~PredictionFile() = default;

void PredictionFile::check_is_no_input(Context& context) const {
  std::vector<std::filesystem::path> inputs{context.ckpt_path()};
  const auto add_files_of = [&](const auto& reader) {
    for (const detail::Dependency& one : detail::ModuleAccess::dependencies(reader)) inputs.push_back(one.path);
  };
  add_files_of(dynamic_cast<ModuleBase&>(context.module()));
  add_files_of(detail::data_module_of(context));
  if (const FileDataModule* files = files_in(context))
    inputs.insert(inputs.end(), {files->options().predict, files->options().test});
  for (const std::filesystem::path& input : inputs) {
    std::error_code missing;
    const bool joins_its_arrays = path_.extension() == ".npy" && equivalent(path_.parent_path(), input, missing);
    detail::require(!equivalent(path_, input, missing) && !joins_its_arrays,
                    "PredictionFile: writing {:?} would change the input {:?}. Choose another name or folder.",
                    path_.string(), input.string());
  }
}

void PredictionFile::on_predict_start(Context& context, const Event&) {
  own_.reset();
  check_is_no_input(context);
  detail::require(!is_directory(path_), "PredictionFile: {:?} is a folder. Name a file.", path_.string());
  if (is_left_out(detail::Feature::Reports, context.options())) return;
  if (context.is_global_zero()) detail::make_folder(path_.parent_path());
  detail::meet(context.group(), "writing predictions");
  own_ = std::make_unique<detail::Spool>(folder_to_wait_in(path_));
}

void PredictionFile::on_predict_batch_end(Context& context, const Event& event) {
  detail::require(event.step.dataloader_idx == 0,
                  "PredictionFile: there are several loaders. Predict on one at a time, or use a PredictionWriter.");
  const auto* supervised = dynamic_cast<const SupervisedModule*>(&context.module());
  const detail::ResultBatch batch =
      supervised
          ? detail::predicted_columns(*supervised, event.prediction.as<SupervisedPrediction>(),
                                      output_names_in(context), detail::samples_in(event.batch.as<SupervisedBatch>()))
          : detail::predicted_columns(event.prediction);
  detail::check_result_file(path_, batch);
  // Undivided, each rank goes over all of the same files.
  const bool is_repeat =
      files_in(context) != nullptr && !context.options().use_distributed_sampler && !context.is_global_zero();
  if (own_ && !is_repeat) own_->add(detail::to_bytes(batch));
}

void PredictionFile::on_predict_epoch_end(Context& context, const Event&) {
  std::unique_ptr<detail::Spool> batches = std::move(own_);
  if (!batches) return;
  if (context.world_size() > 1) {
    const auto own = std::exchange(batches, std::make_unique<detail::Spool>(folder_to_wait_in(path_)));
    interleave(context.group(), *own, *batches);
  }
  if (context.is_global_zero()) detail::write_result_file(path_, *batches, output_names_in(context).classes);
  detail::meet(context.group(), "writing predictions");
  detail::inform("the predictions are in {:?}.", path_.string());
}

void PredictionFile::on_exception(Context&, const Event&) { own_.reset(); }

}  // namespace fulgur
