#include <fulgur/callbacks/backbone_finetuning.h>
#include <fulgur/callbacks/device_stats_monitor.h>
#include <fulgur/callbacks/early_stopping.h>
#include <fulgur/callbacks/gradient_accumulation_scheduler.h>
#include <fulgur/callbacks/learning_rate_monitor.h>
#include <fulgur/callbacks/model_checkpoint.h>
#include <fulgur/callbacks/model_pruning.h>
#include <fulgur/callbacks/model_summary.h>
#include <fulgur/callbacks/on_exception_checkpoint.h>
#include <fulgur/callbacks/prediction_writer.h>
#include <fulgur/callbacks/progress_bar.h>
#include <fulgur/callbacks/spike_detection.h>
#include <fulgur/callbacks/stochastic_weight_averaging.h>
#include <fulgur/callbacks/throughput_monitor.h>
#include <fulgur/callbacks/timer.h>
#include <fulgur/callbacks/weight_averaging.h>
#include <fulgur/loggers/csv_logger.h>
#include <fulgur/loggers/mlflow_logger.h>
#include <fulgur/loggers/tensorboard_logger.h>
#include <fulgur/loggers/wandb_logger.h>
#include <fulgur/optim/optimizers.h>
#include <fulgur/optim/polynomial_lr.h>
#include <fulgur/optim/schedulers.h>
#include <fulgur/optim/warmup_decay_lr.h>

#include "cli/schema.h"

namespace fulgur::detail {
namespace {

/// Lightning has a class of its own for the average that decays.
struct EMAWeightAveraging : WeightAveraging {
  explicit EMAWeightAveraging(Options options) : WeightAveraging(decaying(std::move(options))) {}

  static Options decaying(Options options) {
    options.decay = options.decay.value_or(0.999);
    return options;
  }
};

}  // namespace

std::vector<CliClass> built_in_classes() {
  return {
      cli_class<BackboneFinetuning>(),
      cli_class<DeviceStatsMonitor>(),
      cli_class<EMAWeightAveraging>(),
      cli_class<EarlyStopping>(),
      cli_class<GradientAccumulationScheduler>(),
      cli_class<LearningRateMonitor>(),
      cli_class<ModelCheckpoint>(),
      cli_class<ModelPruning>(),
      cli_class<ModelSummary>(),
      cli_class<ModelSummary>("RichModelSummary"),
      cli_class<OnExceptionCheckpoint>(),
      cli_class<PredictionWriter>(),
      cli_class<ProgressBar>(),
      cli_class<ProgressBar>("RichProgressBar"),
      cli_class<ProgressBar>("TQDMProgressBar"),
      cli_class<SpikeDetection>(),
      cli_class<StochasticWeightAveraging>(),
      cli_class<ThroughputMonitor>(),
      cli_class<Timer>(),
      cli_class<WeightAveraging>(),

      cli_class<CSVLogger>(),
      cli_class<MLFlowLogger>(),
      cli_class<TensorBoardLogger>(),
      cli_class<WandbLogger>(),

      cli_class<optim::Adagrad>(),
      cli_class<optim::Adam>(),
      cli_class<optim::AdamW>(),
      cli_class<optim::RMSprop>(),
      cli_class<optim::SGD>(),

      cli_class<optim::CosineAnnealingLR>(),
      cli_class<optim::CosineAnnealingWarmRestarts>(),
      cli_class<optim::ExponentialLR>(),
      cli_class<optim::LinearLR>(),
      cli_class<optim::MultiStepLR>(),
      cli_class<optim::OneCycleLR>(),
      cli_class<optim::PolynomialLR>(),
      cli_class<optim::ReduceLROnPlateau>(),
      cli_class<optim::StepLR>(),
      cli_class<optim::WarmupDecayLR>(),
  };
}

}  // namespace fulgur::detail
