// Prints how time and disk grow with ten times the keys, ranked files and tensors. Each time is the best of three.
// Usage: scaling FOLDER

#include <chrono>
#include <iostream>

#include <fmt/format.h>
#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

namespace fs = std::filesystem;
using torch::Tensor;

struct Model : fulgur::Module<Tensor> {
  explicit Model(std::int64_t tensors) {
    for (std::int64_t i = 0; i < tensors; ++i)
      weights.push_back(register_parameter(std::to_string(i), torch::ones({2})));
  }

  fulgur::Loss training_step(const Tensor&, const fulgur::Step&) override {
    if (step) step(context());
    return torch::stack(weights).square().sum();
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }

  std::vector<Tensor> weights;
  std::function<void(fulgur::Context&)> step;
};

fulgur::Trainer trainer_in(const fs::path& folder, std::int64_t epochs) {
  return fulgur::Trainer({.accelerator = "cpu",
                          .default_root_dir = folder,
                          .enable_model_summary = false,
                          .enable_progress_bar = false,
                          .log_every_n_steps = 1,
                          .max_epochs = epochs});
}

fulgur::DataLoader<Tensor> batches(std::int64_t count) { return {torch::zeros({count}), {}}; }

void keys_in_each_step(const fs::path& folder, std::int64_t keys) {
  Model model(1);
  model.step = [&](fulgur::Context& context) {
    for (std::int64_t key = 0; key < keys; ++key) context.log(fmt::format("{:05}", key), 0.5);
  };
  trainer_in(folder, 1).fit(model, batches(500));
}

void new_key_in_every_tenth_step(const fs::path& folder, std::int64_t steps) {
  Model model(1);
  model.step = [](fulgur::Context& context) {
    context.log_metrics({{fmt::format("{:05}", context.global_step() / 10), 0.5}});
  };
  trainer_in(folder, 1).fit(model, batches(steps));
}

/// Each of these two is resumed halfway.
void ranked_files(const fs::path& folder, std::int64_t files) {
  for (const std::int64_t epochs : {files / 2, files}) {
    Model model(1);
    model.step = [](fulgur::Context& context) { context.log("score", std::sin(context.global_step())); };
    fulgur::Trainer trainer = trainer_in(folder, epochs);
    trainer.add<fulgur::ModelCheckpoint>({.monitor = "score", .save_top_k = -1});
    trainer.fit(model, batches(1), {.ckpt_path = "last"});
  }
}

void tensors_with_adam_and_averaging(const fs::path& folder, std::int64_t tensors) {
  for (const std::int64_t epochs : {1, 2}) {
    Model model(tensors);
    fulgur::Trainer trainer = trainer_in(folder, epochs);
    trainer.add<fulgur::WeightAveraging>();
    trainer.fit(model, batches(2), {.ckpt_path = "last"});
  }
}

struct Cost {
  double seconds = std::numeric_limits<double>::infinity();
  double bytes = 0;
};

using Workload = void (*)(const fs::path&, std::int64_t);

void measure(Workload workload, const fs::path& folder, std::int64_t size, Cost& cost) {
  const auto start = std::chrono::steady_clock::now();
  workload(folder, size);
  cost.seconds =
      std::min(cost.seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  cost.bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    cost.bytes += entry.is_regular_file() ? static_cast<double>(entry.file_size()) : 0;
  fs::remove_all(folder);
}

void compare(std::string_view what, Workload workload, const fs::path& folder, std::int64_t size) {
  Cost small;
  Cost large;
  for (int round = 0; round < 3; ++round) {
    measure(workload, folder, size, small);
    measure(workload, folder, 10 * size, large);
  }
  std::cout << fmt::format(
      "{} in place of {} {}: {:.1f} times the time ({:.2f} s), {:.1f} times the disk ({:.1f} MB)\n", 10 * size, size,
      what, large.seconds / small.seconds, large.seconds, large.bytes / small.bytes, large.bytes / 1e6);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || fs::exists(argv[1])) throw std::runtime_error("usage: scaling FOLDER, which must not exist yet");
  fulgur::seed_everything(0);
  compare("keys in each step", keys_in_each_step, argv[1], 100);
  compare("steps, with a new key in every tenth", new_key_in_every_tenth_step, argv[1], 1000);
  compare("ranked files", ranked_files, argv[1], 100);
  compare("tensors, with Adam and averaging", tensors_with_adam_and_averaging, argv[1], 2000);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
