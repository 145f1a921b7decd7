#include "ending.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "base/location.h"
#include "base/text.h"
#include "core/features.h"
#include "core/monitor.h"
#include "default_stopping.h"
#include "runs/checkpoint_paths.h"

namespace fulgur::tool {
namespace {

using detail::text;

std::string counted(std::int64_t count, std::string_view thing) {
  return text("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string why_it_stopped(const detail::TrainerState& trainer) {
  const TrainerOptions& options = trainer.options;
  if (!trainer.ended_nonfinite.empty()) return "with NaN or infinity in its weights";
  if (has_nonfinite_val_loss(trainer)) return "with a val_loss of NaN or infinity";
  if (options.fast_dev_run > 0) return "as a trial of --trainer.fast_dev_run, which stores nothing";
  if (options.max_steps >= 0 && trainer.cursor->global_step >= options.max_steps)
    return "at the limit of --trainer.max_steps";
  if (options.max_epochs >= 0 && trainer.cursor->epoch >= options.max_epochs)
    return "at the limit of --trainer.max_epochs";
  for (const auto& callback : trainer.callbacks) {
    const auto* stopping = dynamic_cast<const EarlyStopping*>(callback.get());
    if (stopping == nullptr || !stopping->stopped_epoch()) continue;
    return text(
        "by early stopping: {}{}", stopping->stopping_reason(),
        dynamic_cast<const DefaultStopping*>(stopping) ? ". To choose the length, set --trainer.max_epochs" : "");
  }
  if (trainer.stop_requests.contains(detail::time_is_up)) return "because its time was up";
  return trainer.stop_requests.empty() ? "with nothing to train on" : "at the request of a callback";
}

}  // namespace

const ModelCheckpoint* judge_of(const detail::TrainerState& trainer) {
  for (const auto& callback : trainer.callbacks) {
    const auto* keeper = dynamic_cast<const ModelCheckpoint*>(callback.get());
    if (keeper != nullptr && !keeper->options().monitor.empty() && keeper->options().save_top_k != 0) return keeper;
  }
  return nullptr;
}

bool has_nonfinite_val_loss(const detail::TrainerState& trainer) {
  const auto latest = trainer.latest.callbacks.find("val_loss");
  return latest != trainer.latest.callbacks.end() && trainer.latest.is_current("val_loss") &&
         !std::isfinite(latest->second.read());
}

std::string short_name(const std::filesystem::path& path) {
  const std::filesystem::path here = std::filesystem::current_path();
  return !detail::is_url(path) && detail::is_within(path, here) ? path.lexically_relative(here) : path;
}

std::vector<std::string> whereabouts(const detail::TrainerState& trainer) {
  if (is_left_out(detail::Feature::Loggers, trainer.options)) return {};
  return {text("the run's files are in {:?}.", short_name(trainer.log_dir()))};
}

std::vector<std::string> results_of_fit(const detail::TrainerState& trainer) {
  std::vector<std::string> sentences = whereabouts(trainer);
  const std::filesystem::path best = detail::CheckpointPaths(trainer).known_best();
  if (const ModelCheckpoint* judge = judge_of(trainer); judge != nullptr && judge->best_model_score()) {
    sentences.insert(sentences.begin(), text("the best {} is {:.5g}, in {:?}.", judge->options().monitor,
                                             *judge->best_model_score(), short_name(judge->best_model_path())));
    return sentences;
  }
  if (!best.empty() && trainer.ended_nonfinite.empty())
    sentences.insert(sentences.begin(), text("the latest weights are in {:?}.", short_name(best)));
  const char* key = trainer.latest.is_current("val_loss") ? "val_loss" : "train_loss";
  if (const auto latest = trainer.latest.callbacks.find(key); latest != trainer.latest.callbacks.end())
    sentences.insert(sentences.begin(), text("the last {} is {:.5g}.", key, latest->second.read()));
  return sentences;
}

std::vector<std::string> account_of_fit(const detail::TrainerState& trainer) {
  std::vector<std::string> sentences = results_of_fit(trainer);
  sentences.insert(sentences.begin(),
                   text("fit has stopped after {} and {}, {}.", counted(trainer.cursor->epoch, "epoch"),
                        counted(trainer.cursor->global_step, "step"), why_it_stopped(trainer)));
  return sentences;
}

}  // namespace fulgur::tool
