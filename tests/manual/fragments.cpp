// The manual's fragments, each among the names that it takes for granted. This is compiled, and never run.

#include <future>
#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

struct Graph {
  torch::Tensor nodes, edges;
};
#include "reference/data/batches.inc"

namespace manual {

struct Digits {
  torch::Tensor pixels, label;
};
using Batch = Digits;

struct Model : fulgur::Module<Digits> {
  torch::Tensor forward(const torch::Tensor& pixels);
  torch::Tensor loss_of(int player, const Digits& batch);

  torch::nn::Linear backbone = nullptr, block = nullptr, head = nullptr;
  double lr = 0;
};

struct Classifier : Model {
  struct Options {
    double lr = 0;
  };
  explicit Classifier(const Options& options);
};

struct Data : fulgur::DataModule<Digits> {};

struct Solver : fulgur::Stateful {
  Digits advance();
};

struct Mixup : fulgur::Callback {};

struct Lion : fulgur::optim::BasicOptimizer<fulgur::optim::SGDOptions> {
  Lion(const std::vector<torch::Tensor>& parameters, Options options);
  void update(const Options& options, const std::vector<fulgur::optim::Slot>& slots) override;
};

// clang-format off
#include "guide/module/the-model.inc"
#include "guide/module/the-data.inc"
#include "guide/module/a-command-line.inc"
#include "guide/module/a-model-from-python-in-your-module.inc"
#include "guide/data/data-sets.inc"
#include "guide/data/streams.inc"
#include "guide/logging/metrics-3.inc"

struct Scheduled : Model {
#include "guide/module/learning-rates-and-large-gradients.inc"
};

struct Members : Model {
#include "guide/module/several-optimizers.inc"
#include "guide/logging/metrics.inc"
#include "guide/logging/metrics-2.inc"
#include "guide/checkpoints/starting-from-trained-weights-2.inc"
#include "guide/speed/small-models-2.inc"
};

/// Each block of statements has a scope of its own, and sees these members and those of a module.
struct Statements : Model {
  Statements();

  void all(int argc, char** argv) {
    {
#include "guide/module/learning-rates-and-large-gradients-2.inc"
    } {
#include "guide/data/rows.inc"
    } {
#include "guide/data/files.inc"
    } {
#include "guide/data/samples-of-different-lengths.inc"
    } {
#include "guide/data/several-loaders.inc"
#include "guide/data/predictions.inc"
    } {
#include "guide/logging/logging.inc"
#include "guide/logging/other-loggers.inc"
    } {
#include "guide/checkpoints/keeping-the-best.inc"
#include "guide/checkpoints/starting-from-trained-weights.inc"
#include "guide/checkpoints/using-the-weights.inc"
#include "guide/checkpoints/exporting-a-c-module.inc"
    } {
#include "reference/export/in-c.inc"
    } {
#include "guide/ranks/devices-and-ranks.inc"
#include "guide/ranks/exchanging-values.inc"
    } {
#include "guide/ranks/the-same-result-on-any-number-of-processes.inc"
    } {
#include "guide/ranks/a-model-larger-than-one-device.inc"
#include "guide/ranks/a-model-larger-than-one-device-2.inc"
    } {
#include "guide/speed/finding-the-cause.inc"
#include "guide/speed/batch-size-and-learning-rate.inc"
    } {
#include "guide/speed/large-models.inc"
    } {
#include "guide/speed/small-models.inc"
    } {
      constexpr int MPI_COMM_WORLD = 0x44000000;  // NOLINT(readability-identifier-naming): as in MPICH's header
#include "guide/solvers/your-own-main-loop-in-c.inc"
    } {
#include "guide/services/predicting.inc"
#include "guide/services/learning-in-the-background.inc"
#include "guide/services/signals-and-messages.inc"
    } {
#include "reference/callbacks/weightaveraging.inc"
#include "reference/cli/classes.inc"
#include "reference/fit-command/options-of-fulgur-fit.inc"
    } {
#include "reference/fine-tuning/freezing-and-parameter-groups.inc"
    }
  }

  fulgur::Trainer& trainer;
  fulgur::Context& context;
  Model &model, &network;
  Solver& solver;
  Digits batch, rows, samples;
  fulgur::DataLoader<Digits> train, val, test, loader;
  std::shared_ptr<fulgur::Dataset<torch::Tensor>> sentences;
  torch::Tensor embeddings, example_batch, images, lengths, loss, precision, tensor, x;
  std::filesystem::path own_path;
};

}  // namespace manual
