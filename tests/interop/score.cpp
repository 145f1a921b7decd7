// Computes Fulgur's metrics for test_metrics.py. Usage: score CASES.pt VALUES.pt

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
  for (const State& task : cases.items()) values.emplace_back(measures.at(task.at("metric").as<std::string>())(task));
  fulgur::save_file(values, argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
