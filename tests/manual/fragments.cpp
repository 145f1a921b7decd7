// The manual's fragments, each among the names that it takes for granted. This is compiled, and never run.

#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

struct Graph {
  torch::Tensor nodes, edges;
};
#include "data/batches.inc"

namespace manual {

struct Digits {
  torch::Tensor pixels, label;
};
using Batch = Digits;
Digits read_digits(const std::filesystem::path& path);

struct Model : fulgur::Module<Digits> {
  torch::Tensor forward(const torch::Tensor& pixels);
  torch::Tensor loss_of(int player, const Digits& batch);

  torch::nn::Linear backbone = nullptr, block = nullptr, head = nullptr;
  double lr = 0;
};

struct Solver : fulgur::Stateful {
  Digits advance();
};

struct Mixup : fulgur::Callback {};

struct Lion : fulgur::optim::BasicOptimizer<fulgur::optim::SGDOptions> {
  Lion(const std::vector<torch::Tensor>& parameters, Options options);
  void update(const Options& options, const std::vector<fulgur::optim::Slot>& slots) override;
};

#include "data/data-modules.inc"
#include "data/streams.inc"
#include "metrics/your-own.inc"
#include "modules/modules-and-hooks.inc"

namespace python {
struct Points {
  torch::Tensor x, y;
};
#include "python-models/loading-a-model.inc"
}  // namespace python

namespace cli {
#include "cli/command-line.inc"
}

struct Noisy : fulgur::Dataset<Digits> {
#include "data/workers-and-randomness.inc"
  torch::Tensor pixels_, labels_;  // NOLINT(readability-identifier-naming)
};

struct Scheduled : Model {
#include "optimization/optimization.inc"
};

struct Annealed : Model {
#include "capture/a-step-that-can-t-be-replayed.inc"
};

struct Manual : Model {
#include "optimization/manual-optimization.inc"
};

struct Frozen : Model {
#include "callbacks/backbonefinetuning.inc"
#include "metrics/metrics.inc"
#include "metrics/several-metrics-and-a-value-for-each-class.inc"
};

/// A member function for each page, so that all statements see these members and those of a module.
struct Statements : Model {
  using Data = DigitsData;
  using Classifier = cli::Classifier;
  using Hyperparameters = Classifier::Options;

  Statements();
  void callbacks();
  static void capture();
  static void data_files();
  int checkpoints();
  void loaders(const torch::Tensor& images, const torch::Tensor& lengths,
               const std::shared_ptr<fulgur::Dataset<torch::Tensor>>& sentences) const;
  void others(int argc, char** argv);
  void distributed(fulgur::Context& context);
  static void python_models(Model& network, const torch::Tensor& example_batch);
  void recomputing(torch::Tensor x);
  void sharding() const;
  void training();
  static void virtual_ranks();
  static void as_guest(Model& model, Solver& solver, const Digits& batch, const fulgur::DataLoader<Digits>& val);

  fulgur::Trainer& trainer;
  Model& model;
  Data& data;
  Solver& solver;
  Digits rows, samples;
  fulgur::DataLoader<Digits> train, val, test, unseen, loader;
  torch::Tensor loss, precision, embeddings, tensor;
  std::filesystem::path own_path;
};

// clang-format off
void Statements::callbacks() {
#include "callbacks/tuning-and-callbacks.inc"
#include "callbacks/tuner.inc"
#include "callbacks/weightaveraging.inc"
#include "callbacks/predictionwriter.inc"
#include "modules/callbacks.inc"
}

int Statements::checkpoints() {
#include "checkpoints/checkpoints.inc"
#include "checkpoints/saving-only-what-was-trained.inc"
#include "resuming/resuming.inc"
#include "s3/checkpoints-on-s3.inc"
#include "checkpoints/signals.inc"
#include "checkpoints/weights-for-transformers.inc"
#include "checkpoints/weights-and-other-files.inc"
  return 0;
}

void Statements::loaders(const torch::Tensor& images, const torch::Tensor& lengths,
                         const std::shared_ptr<fulgur::Dataset<torch::Tensor>>& sentences) const {
#include "combining-loaders/several-training-loaders.inc"
#include "data/loaders.inc"
#include "data/string-ids.inc"
#include "data/token-budgets-and-batch-samplers.inc"
}

void Statements::others(int argc, char** argv) {
#include "cli/classes.inc"
#include "data/splits.inc"
#include "device-stats/device-statistics.inc"
#include "devices/accelerators.inc"
#include "loggers/tensorboard-mlflow-and-weights-biases.inc"
#include "logging/logging.inc"
#include "optimization/optimizers.inc"
}

void Statements::distributed(fulgur::Context& context) {
#include "distributed/several-processes.inc"
#include "distributed/collectives.inc"
}

void Statements::data_files() {
#include "data-files/arrays.inc"
#include "data-files/tables.inc"
#include "data-files/images.inc"
}

void Statements::python_models(Model& network, const torch::Tensor& example_batch) {
#include "python-models/exporting-a-c-module.inc"
#include "fit-command/from-c.inc"
}

void Statements::capture() {
#include "capture/capturing-the-step.inc"
}

void Statements::virtual_ranks() {
#include "reproducibility/virtual-ranks.inc"
}

void Statements::recomputing(torch::Tensor x) {
#include "sharding/recomputing-activations.inc"
}

void Statements::sharding() const {
#include "sharding/sharding.inc"
}

void Statements::training() {
#include "trainer/trainer.inc"
#include "trainer/one-batch-at-a-time.inc"
}

void Statements::as_guest(Model& model, Solver& solver, const Digits& batch, const fulgur::DataLoader<Digits>& val) {
  constexpr int MPI_COMM_WORLD = 0x44000000;  // NOLINT(readability-identifier-naming): as in MPICH's header
#include "mpi/inside-an-mpi-program.inc"
#include "mpi/between-two-steps.inc"
#include "mpi/failure.inc"
}

}  // namespace manual
