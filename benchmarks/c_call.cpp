// Prints what a call costs through fulgur/c.h and from C++, on a model so small that little else takes time. The two
// take turns, since only the difference matters. Usage: c_call FOLDER

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>

#include <fmt/format.h>
#include <torch/torch.h>

#include <fulgur/c.h>
#include <fulgur/fulgur.h>

namespace {

constexpr int turns = 40;
constexpr int calls_in_a_turn = 2000;
constexpr std::int64_t samples = 8;
constexpr std::int64_t features = 4;

struct Costs {
  double train;
  double predict;
};

std::array<float, samples * features> inputs{};
std::array<float, samples> targets{};
std::array<float, samples> outputs{};

double median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

template <class Call>
double microseconds_of(const Call& call) {
  std::vector<double> times(calls_in_a_turn);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    call();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  return median(std::move(times));
}

Costs from_cpp() {
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .enable_checkpointing = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .handle_signals = false,
                           .logger = false,
                           .num_threads = 1});
  fulgur::SupervisedModule model({.loss = "mse_loss", .path = "model.pt"});
  auto training = trainer.start(model);
  // It is given tensors that were made beforehand, and its predictions stay where they are.
  const fulgur::SupervisedBatch batch{.inputs = {torch::from_blob(inputs.data(), {samples, features})},
                                      .target = torch::from_blob(targets.data(), {samples, 1})};
  const Costs costs{microseconds_of([&] { training.step(batch); }),
                    microseconds_of([&] { training.predict<fulgur::SupervisedPrediction>(batch); })};
  training.finish();
  return costs;
}

void check(std::int32_t status) {
  if (status != FULGUR_OK) throw std::runtime_error(fulgur_message());
}

fulgur_array matrix(float* data, std::int64_t columns) {
  return {data, FULGUR_FLOAT32, 2, {samples, columns}, {}, FULGUR_C_ORDER, 0};
}

Costs from_c() {
  fulgur_trainer trainer = 0;
  check(fulgur_create(&trainer, "config.yaml", nullptr, nullptr));
  const fulgur_array input = matrix(inputs.data(), features);
  const fulgur_array target = matrix(targets.data(), 1);
  const fulgur_array output = matrix(outputs.data(), 1);
  const Costs costs{microseconds_of([&] { check(fulgur_train(trainer, &input, 1, &target, 1)); }),
                    microseconds_of([&] { check(fulgur_predict(trainer, &input, 1, &output, 1)); })};
  check(fulgur_destroy(trainer));
  return costs;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("name a folder for the model and its config.");
  std::filesystem::create_directories(argv[1]);
  std::filesystem::current_path(argv[1]);
  torch::nn::Linear model(features, 1);
  fulgur::export_torchscript(*model, "model.pt", torch::randn({samples, features}));
  std::ofstream("config.yaml") << "model: {path: model.pt, loss: mse_loss}\n"
                                  "trainer: {accelerator: cpu, enable_checkpointing: false, logger: false, "
                                  "num_threads: 1}\n";
  torch::from_blob(inputs.data(), {samples, features}).normal_();
  torch::from_blob(targets.data(), {samples}).normal_();

  std::vector<std::pair<Costs, Costs>> measured(turns);
  for (auto& [cpp, c] : measured) {
    cpp = from_cpp();
    c = from_c();
  }
  fmt::print("Microseconds a call; medians of {} turns of {} calls\n", turns, calls_in_a_turn);
  for (const auto& [name, cost] : {std::pair("train", &Costs::train), std::pair("predict", &Costs::predict)}) {
    std::vector<double> of_cpp;
    std::vector<double> extra;
    for (const auto& [cpp, c] : measured) {
      of_cpp.push_back(cpp.*cost);
      extra.push_back(c.*cost - cpp.*cost);
    }
    fmt::print("{:8} from C++ {:6.1f}, from C {:+.1f}\n", name, median(of_cpp), median(extra));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "c_call: {}\n", error.what());
  return 1;
}
