// Computes Fulgur's answers to the cases of test_metrics.py and test_loaders.py. Usage: score CASES.pt VALUES.pt

#include <iostream>

#include <fulgur/fulgur.h>

namespace {

using namespace fulgur::metrics;
using fulgur::State;

template <class Measure>
at::Tensor score(const State& task) {
  Measure measure;
  if constexpr (requires { typename Measure::Options; })
    measure = Measure(task.at("options").as<typename Measure::Options>());
  for (const State& batch : task.at("batches").items()) {
    const auto first = batch.items().front().as<at::Tensor>();
    if constexpr (requires { measure.update(first, first); }) {
      measure.update(first, batch.items().at(1).as<at::Tensor>());
    } else {
      measure.update(first);
    }
  }
  return measure.compute();
}

using Parts = std::vector<std::optional<at::Tensor>>;

struct BatchRecorder : fulgur::Module<Parts> {
  fulgur::Loss training_step(const Parts& batch, const fulgur::Step& step) override {
    validation_step(batch, step);
    return weight.sum();
  }

  void validation_step(const Parts& batch, const fulgur::Step& step) override {
    State::List parts;
    for (const auto& part : batch) parts.push_back(part ? State(*part) : State());
    steps.emplace_back(State::List{step.batch_idx, step.dataloader_idx, std::move(parts)});
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::SGD(parameters()); }

  at::Tensor weight = register_parameter("weight", torch::zeros({1}));
  State::List steps;
};

/// What the steps are given when a combination is trained on for two epochs, or validated.
State combined_steps(const State& task) {
  std::vector<fulgur::DataLoader<at::Tensor>> loaders;
  for (const State& loader : task.at("loaders").items()) {
    loaders.emplace_back(torch::arange(loader.at("samples").as<std::int64_t>()),
                         fulgur::DataLoaderOptions{.batch_size = loader.at("batch_size").as<std::int64_t>(),
                                                   .drop_last = loader.at("drop_last").as<bool>()});
  }
  const fulgur::CombinedLoader<Parts> combined(loaders, task.at("options").as<fulgur::CombinedLoaderOptions>());
  const auto limit = task.at("limit").as<fulgur::Amount>();
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .enable_checkpointing = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .limit_train_batches = limit,
                           .limit_val_batches = limit,
                           .logger = false,
                           .max_epochs = 2});
  BatchRecorder recorder;
  if (task.at("trains").as<bool>()) {
    trainer.fit(recorder, combined);
  } else {
    trainer.validate(recorder, combined, {.verbose = false});
  }
  return recorder.steps;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::map<std::string, at::Tensor (*)(const State&)> measures{{"AUROC", score<AUROC>},
                                                                     {"Accuracy", score<Accuracy>},
                                                                     {"ConfusionMatrix", score<ConfusionMatrix>},
                                                                     {"F1", score<F1>},
                                                                     {"MAE", score<MAE>},
                                                                     {"MSE", score<MSE>},
                                                                     {"Max", score<Max>},
                                                                     {"Mean", score<Mean>},
                                                                     {"Min", score<Min>},
                                                                     {"Perplexity", score<Perplexity>},
                                                                     {"Precision", score<Precision>},
                                                                     {"R2", score<R2>},
                                                                     {"Recall", score<Recall>},
                                                                     {"Sum", score<Sum>}};
  const State cases = fulgur::load_file(argv[1]);
  State::List values;
  for (const State& task : cases.items()) {
    const State* metric = task.find("metric");
    values.push_back(metric ? State(measures.at(metric->as<std::string>())(task)) : combined_steps(task));
  }
  fulgur::save_file(values, argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
