#include "trainer/callbacks_and_loggers.h"

#include <algorithm>

#include <fulgur/callbacks/model_checkpoint.h>
#include <fulgur/callbacks/model_summary.h>
#include <fulgur/callbacks/progress_bar.h>
#include <fulgur/callbacks/timer.h>
#include <fulgur/loggers/csv_logger.h>

#include "base/messages.h"
#include "callbacks/gpu_memory_monitor.h"
#include "core/features.h"
#include "loggers/mlflow_folder.h"

namespace fulgur::detail {
namespace {

template <class Item>
void check_new(const std::vector<std::shared_ptr<Item>>& items, const std::shared_ptr<Item>& item) {
  require(item != nullptr, "Trainer::add: the pointer is null. Create the callback or logger with std::make_shared.");
  require(std::ranges::count(items, item) == 0,
          "Trainer::add: this callback or logger was added before, and would run twice. Add it once.");
}

template <class Kind>
bool is_a(const std::shared_ptr<Callback>& callback) {
  return dynamic_cast<Kind*>(callback.get()) != nullptr;
}

}  // namespace

CallbacksAndLoggers::CallbacksAndLoggers(const TrainerOptions& options) : options_(options) {
  if (options.max_time)
    default_callbacks_.push_back(std::make_shared<Timer>(TimerOptions{.duration = options.max_time}));
  if (options.log_gpu_memory) default_callbacks_.push_back(std::make_shared<GpuMemoryMonitor>(*options.log_gpu_memory));
  if (options.enable_progress_bar) default_callbacks_.push_back(std::make_shared<ProgressBar>());
  if (options.enable_model_summary) default_callbacks_.push_back(std::make_shared<ModelSummary>());
  if (options.enable_checkpointing) default_callbacks_.push_back(std::make_shared<ModelCheckpoint>());
  if (options.logger)
    default_loggers_.push_back(std::make_shared<CSVLogger>(CSVLoggerOptions{.save_dir = options.default_root_dir}));
}

void CallbacksAndLoggers::add(std::shared_ptr<Callback> callback) {
  check_new(added_callbacks_, callback);
  for (const auto is_of_kind : {&is_a<ModelCheckpoint>, &is_a<ProgressBar>, &is_a<ModelSummary>}) {
    if (is_of_kind(callback)) std::erase_if(default_callbacks_, is_of_kind);
  }
  added_callbacks_.push_back(std::move(callback));
}

void CallbacksAndLoggers::add(std::shared_ptr<Logger> logger) {
  check_new(added_loggers_, logger);
  logger->set_default_root_dir(options_.default_root_dir);
  share_run_folder(*logger, added_loggers_);
  if (const auto* mlflow = dynamic_cast<const MLFlowLogger*>(logger.get()); mlflow && !mlflow_folder_)
    mlflow_folder_ = std::make_shared<MLFlowFolder>(options_.default_root_dir, mlflow->options());
  added_loggers_.push_back(std::move(logger));
}

std::vector<std::shared_ptr<Callback>> CallbacksAndLoggers::callbacks() const {
  std::vector<std::shared_ptr<Callback>> all = added_callbacks_;
  all.insert(all.end(), default_callbacks_.begin(), default_callbacks_.end());
  return all;
}

std::vector<std::shared_ptr<Logger>> CallbacksAndLoggers::loggers() const {
  if (is_left_out(Feature::Loggers, options_)) return {};
  std::vector<std::shared_ptr<Logger>> all = added_loggers_.empty() ? default_loggers_ : added_loggers_;
  const auto has_folder = [](const auto& logger) {
    return dynamic_cast<FolderLogger*>(logger.get()) != nullptr || logger->log_dir();
  };
  if (mlflow_folder_ && std::ranges::none_of(all, has_folder)) all.push_back(mlflow_folder_);
  return all;
}

bool CallbacksAndLoggers::has_time_limit() const {
  return std::ranges::any_of(callbacks(), [](const auto& callback) {
    const auto* timer = dynamic_cast<const Timer*>(callback.get());
    return timer && timer->time_remaining();
  });
}

}  // namespace fulgur::detail
