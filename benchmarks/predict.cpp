// Prints what fulgur_predict costs on a loaded MLP, beside a bare call of the same TorchScript file on one thread, and
// how many rows two threads get through. They take turns, since only the ratios matter. Usage: predict FOLDER

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include <fmt/format.h>
#include <torch/script.h>
#include <torch/torch.h>

#include <fulgur/c.h>
#include <fulgur/fulgur.h>

namespace {

constexpr int turns = 41;
constexpr std::int64_t features = 9;

double median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// For each of `calls` calls that each of `threads` threads makes of what `make` gives it.
double microseconds_of(int threads, std::int64_t calls, const auto& make) {
  const auto work = [&] {
    auto call = make();
    for (std::int64_t i = 0; i < calls; ++i) call();
  };
  const auto start = std::chrono::steady_clock::now();
  {
    const std::jthread second = threads > 1 ? std::jthread(work) : std::jthread();
    work();
  }
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(calls);
}

void check(std::int32_t status) {
  if (status != FULGUR_OK) throw std::runtime_error(fulgur_message());
}

fulgur_array array_of(const torch::Tensor& rows) {
  return {rows.data_ptr(), FULGUR_FLOAT32, 2, {rows.size(0), rows.size(1)}, {}, FULGUR_C_ORDER, 0};
}

void compare(const std::string& name, torch::nn::Sequential network) {
  fulgur::export_torchscript(*network, "model.pt", torch::randn({4, features}));
  torch::jit::Module script = torch::jit::load("model.pt");
  const fulgur::Predictor predictor("model.pt");
  fulgur_trainer model = 0;
  check(fulgur_load(&model, "model.pt"));
  for (const std::int64_t rows : {1, 100, 4096}) {
    const torch::Tensor x = torch::randn({rows, features});
    const auto bare = [&] {
      return [&] {
        const c10::InferenceMode inference;
        script.forward({x});
      };
    };
    const auto from_cpp = [&] { return [&] { predictor(x); }; };
    const auto from_c = [&] {
      return [&, y = torch::empty({rows, 1}), input = array_of(x)] {
        const fulgur_array output = array_of(y);
        check(fulgur_predict(model, &input, 1, &output, 1));
      };
    };
    microseconds_of(1, 20, from_c);  // The first calls record the model.
    const auto calls = static_cast<std::int64_t>(1 + 20'000 / microseconds_of(1, 20, from_c));
    std::array<std::vector<double>, 4> times;
    for (int turn = 0; turn < turns; ++turn) {
      const double of_script = times[0].emplace_back(microseconds_of(1, calls, bare));
      const double of_c = microseconds_of(1, calls, from_c);
      times[1].push_back(of_c / of_script);
      times[2].push_back(microseconds_of(1, calls, from_cpp) / of_script);
      times[3].push_back(2 * of_c / microseconds_of(2, calls, from_c));
    }
    fmt::print("| {} | {} | {:.1f} | {:.2f} | {:.2f} | {:.2f} |\n", name, rows, median(times[0]), median(times[1]),
               median(times[2]), median(times[3]));
  }
  check(fulgur_destroy(model));
}

template <class Activation>
torch::nn::Sequential mlp(std::int64_t width) {
  using torch::nn::Linear;
  return torch::nn::Sequential(Linear(features, width), Activation(), Linear(width, width), Activation(),
                               Linear(width, 1));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("name a folder for the models.");
  std::filesystem::create_directories(argv[1]);
  std::filesystem::current_path(argv[1]);
  torch::set_num_threads(1);
  std::cout << "| Hidden layers | Rows | TorchScript, us | C, of that | C++, of that | Two threads, of one |\n"
               "|---|--:|--:|--:|--:|--:|\n"
            << std::flush;
  compare("32, 32, tanh", mlp<torch::nn::Tanh>(32));
  compare("64, 64, ReLU", mlp<torch::nn::ReLU>(64));
  compare("128, 128, SiLU", mlp<torch::nn::SiLU>(128));
} catch (const std::exception& error) {
  std::cerr << "predict: " << error.what() << '\n';
  return 1;
}
