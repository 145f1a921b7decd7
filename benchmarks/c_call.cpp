// Prints what a call costs through fulgur/c.h and from C++, on a model so small that little else takes time. They
// take turns, since only the difference matters. Usage: c_call FOLDER

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <iostream>

#include <fmt/format.h>
#include <torch/torch.h>

#include <fulgur/c.h>
#include <fulgur/fulgur.h>

namespace {

constexpr int turns = 300;
constexpr int calls_in_a_turn = 200;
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

fulgur::SupervisedBatch borrowed_inputs() { return {.inputs = {torch::from_blob(inputs.data(), {samples, features})}}; }

fulgur::SupervisedBatch borrowed_batch() {
  fulgur::SupervisedBatch batch = borrowed_inputs();
  batch.target = torch::from_blob(targets.data(), {samples, 1});
  return batch;
}

/// Unless it `borrows` the arrays in each call, as C does, it has its tensors ready and leaves predictions in theirs.
Costs from_cpp(bool borrows) {
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .enable_checkpointing = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .handle_signals = false,
                           .logger = false,
                           .num_threads = 1});
  fulgur::SupervisedModule model({.loss = "mse_loss", .path = "model.pt"});
  auto training = trainer.start(model);
  const fulgur::SupervisedBatch ready = borrowed_batch();
  const auto predict = [&] {
    const auto prediction = training.predict<fulgur::SupervisedPrediction>(borrows ? borrowed_inputs() : ready);
    if (borrows) torch::from_blob(outputs.data(), {samples, 1}).copy_(prediction.outputs.front());
  };
  const Costs costs{microseconds_of([&] { training.step(borrows ? borrowed_batch() : ready); }),
                    microseconds_of(predict)};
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

  std::vector<std::array<Costs, 3>> measured(turns);
  for (auto& turn : measured) turn = {from_cpp(/*borrows=*/false), from_cpp(/*borrows=*/true), from_c()};
  fmt::print("Microseconds a call; medians of {} turns of {} calls\n", turns, calls_in_a_turn);
  for (const auto& [name, cost] : {std::pair("train", &Costs::train), std::pair("predict", &Costs::predict)}) {
    std::vector<double> of_c;
    std::vector<double> over_borrowing;
    std::vector<double> over_ready;
    for (const auto& [ready, borrowing, c] : measured) {
      of_c.push_back(c.*cost);
      over_borrowing.push_back(c.*cost - borrowing.*cost);
      over_ready.push_back(c.*cost - ready.*cost);
    }
    fmt::print("{:7} from C {:5.1f}: {:+.1f} over C++ on the same arrays, {:+.1f} over C++ with its tensors ready\n",
               name, median(of_c), median(over_borrowing), median(over_ready));
  }
} catch (const std::exception& error) {
  std::cerr << "c_call: " << error.what() << '\n';
  return 1;
}
