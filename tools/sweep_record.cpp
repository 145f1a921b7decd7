#include "sweep_record.h"

#include <cmath>

#include <fulgur/config/from_value.h>
#include <fulgur/config/to_value.h>

#include "base/file.h"
#include "config/yaml.h"
#include "config/yaml_reader.h"
#include "ending.h"
#include "launch/environment.h"
#include "optim/score.h"

namespace fulgur::tool {

std::optional<SweepRecord> SweepRecord::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / file_name;
  if (!exists(file)) return std::nullopt;
  return detail::read_new<SweepRecord>(detail::read_yaml_file(file).value, file.string());
}

std::shared_ptr<SweepRecorder> SweepRecorder::if_in_sweep(const detail::TrainerState& trainer) {
  const std::optional<std::string> key = detail::variable(sweep_variable);
  return key ? std::make_shared<SweepRecorder>(*key, trainer) : nullptr;
}

void SweepRecorder::save() const {
  detail::replace_file(folder_ / SweepRecord::file_name,
                       [&](detail::OutputFile& file) { file.write(detail::to_yaml(detail::to_value(record_))); });
}

// A run that goes on has its best values so far in its folder.
void SweepRecorder::on_train_start(Context& context, const Event&) {
  if (!context.is_global_zero()) return;
  folder_ = context.log_dir();
  if (const auto earlier = SweepRecord::read(folder_); earlier && earlier->key == record_.key) record_ = *earlier;
  save();
}

void SweepRecorder::on_validation_end(Context& context, const Event&) {
  if (context.stage() != Stage::Fit || context.sanity_checking()) return;
  const ModelCheckpoint* judge = judge_of(trainer_);
  const std::string monitor = judge ? judge->options().monitor : "val_loss";
  const Mode mode = judge && judge->options().mode ? *judge->options().mode : context.better_direction(monitor);
  const std::optional<double> value = context.shared_metric(monitor);
  if (folder_.empty() || !value || !std::isfinite(*value)) return;
  if (record_.scores.contains(monitor) && !detail::is_better(*value, record_.scores.at(monitor), mode)) return;
  record_.monitor = monitor;
  record_.is_better_higher = mode == Mode::Max;
  record_.scores = context.callback_metrics();
  std::erase_if(record_.scores, [](const auto& score) { return !score.first.starts_with("val_"); });
  record_.scores[monitor] = *value;
  save();
}

void SweepRecorder::finish() {
  if (trainer_.hardware.placement.rank != 0) return;
  folder_ = trainer_.log_dir();
  const detail::DeviceScalars& latest = trainer_.latest.callbacks;
  if (!latest.contains("val_loss") && record_.scores.empty() && latest.contains("train_loss"))
    record_.scores[record_.monitor = "train_loss"] = latest.at("train_loss").read();
  record_.is_finished = true;
  record_.has_turned_nan = !trainer_.ended_nonfinite.empty() || has_nonfinite_val_loss(trainer_);
  record_.epochs = trainer_.cursor->epoch;
  save();
}

}  // namespace fulgur::tool
