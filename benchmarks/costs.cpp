// Prints what the parts of a run cost, and how that grows. Each figure is the best of several tries.

#include <chrono>
#include <fstream>
#include <iostream>

#include <fmt/format.h>
#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

using fulgur::Context;
using torch::Tensor;

double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double timed(const std::function<void()>& code) {
  const double start = seconds();
  code();
  return seconds() - start;
}

double best_of(int tries, const std::function<double()>& measure) {
  double best = measure();
  while (--tries > 0) best = std::min(best, measure());
  return best;
}

double resident_mebibytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages / 256;
}

/// Busy, as a step or a data set's work is, for that much of this thread's time.
void work_for(double duration) {
  const auto used = [] {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  for (const double end = used() + duration; used() < end;) {
  }
}

/// It learns nothing, so that all of a step's time is the Trainer's and `step`'s.
struct Idle : fulgur::Module<Tensor> {
  fulgur::Loss training_step(const Tensor&, const fulgur::Step&) override {
    if (step) step(context());
    return {};
  }
  fulgur::Optimization configure_optimizers() override { return fulgur::optim::SGD(parameters()); }

  Tensor weights = register_parameter("weights", torch::zeros({1}));
  std::function<void(Context&)> step;
};

fulgur::Trainer bare(fulgur::TrainerOptions options = {}) {
  options.accelerator = "cpu";
  options.enable_checkpointing = options.enable_model_summary = options.enable_progress_bar = options.logger = false;
  options.max_epochs = 1;
  return fulgur::Trainer(options);
}

fulgur::DataLoader<Tensor> rows(std::int64_t count) { return {torch::zeros({count, 1}), {.shuffle = true}}; }

double log_call(int keys) {
  std::vector<std::string> names(keys);
  for (int i = 0; i < keys; ++i) names[i] = fmt::format("key_{}", i);
  const Tensor value = torch::ones({}, torch::requires_grad()) * 2;
  Idle model;
  double total = 0;
  model.step = [&](Context& context) {
    total += timed([&] {
      for (const std::string& name : names) context.log(name, value, {.on_epoch = true, .prog_bar = true});
    });
  };
  bare().fit(model, rows(2000));
  return total / 2000 / keys;
}

double step_with_callbacks(int count) {
  Idle model;
  fulgur::Trainer trainer = bare();
  for (int i = 0; i < count; ++i) trainer.add<fulgur::Callback>();
  return timed([&] { trainer.fit(model, rows(20'000)); }) / 20'000;
}

struct Slow : fulgur::Dataset<Tensor> {
  std::int64_t size() const override { return 200; }
  Tensor get(const fulgur::Draw&) const override { return work_for(0.002), torch::zeros({1}); }
};

double epoch_with_workers(std::int64_t workers) {
  Idle model;
  model.step = [](Context&) { work_for(0.002); };
  return timed([&] { bare().fit(model, fulgur::DataLoader(Slow(), {.num_workers = workers})); });
}

void background_save() {
  Idle model;
  for (int i = 0; i < 8; ++i) model.register_parameter(std::to_string(i), torch::ones({1'000'000'000 / 8 / 4}));
  const double copy = best_of(3, [&] {
    std::vector<Tensor> copies;
    return timed([&] {
      std::ranges::transform(model.parameters(), std::back_inserter(copies),
                             [](const Tensor& one) { return one.detach().clone(); });
    });
  });
  const double stall = best_of(3, [&] {
    double gap = 0;
    model.step = [&](Context& context) {
      if (context.global_step() == 0) context.request_checkpoint("large.ckpt");
      gap = seconds() - gap;
    };
    bare({.save_in_background = true}).fit(model, rows(2));
    return gap;
  });
  std::filesystem::remove("large.ckpt");
  fmt::print("A background save of 1 GB stalls training for {:.2f} s, {:.2f} times a plain copy.\n", stall,
             stall / copy);
}

void growth() {
  const auto run = [](std::int64_t samples, std::int64_t steps, double* grown = nullptr) {
    Idle model;
    const Tensor value = torch::ones({});
    double before = 0;
    model.step = [&](Context& context) {
      context.log("value", value, {.on_epoch = true});
      if (context.global_step() == steps / 10) before = resident_mebibytes();
      if (context.global_step() == steps - 1 && grown) *grown = resident_mebibytes() - before;
    };
    const auto loader = rows(samples);
    return best_of(3, [&] { return timed([&] { bare({.max_steps = steps}).fit(model, loader); }); });
  };
  double grown = 0;
  const double base = run(100'000, 10'000);
  const double more_steps = run(100'000, 100'000, &grown) / base;
  fmt::print("Ten times the steps take {:.1f} times as long, and {:.2f} MiB more memory.\n", more_steps, grown);
  fmt::print("Ten times the data, for a whole epoch, takes {:.1f} times as long.\n",
             run(100'000, 100'000) / run(10'000, 10'000));
}

}  // namespace

int main() try {
  torch::set_num_threads(1);
  for (const int keys : {10, 100}) {
    fmt::print("log of a tensor takes {:.0f} ns with {} keys.\n", 1e9 * best_of(5, [&] { return log_call(keys); }),
               keys);
  }
  const double none = best_of(5, [] { return step_with_callbacks(0); });
  const double many = best_of(5, [] { return step_with_callbacks(100); });
  constexpr int hooks_in_a_step = 4;  // Without a loss, there are no backward hooks.
  fmt::print("A step that does nothing takes {:.2f} us, and an unused hook {:.1f} ns.\n", 1e6 * none,
             1e9 * (many - none) / 100 / hooks_in_a_step);
  const double inline_time = best_of(3, [] { return epoch_with_workers(0); });
  const double hidden = inline_time - best_of(3, [] { return epoch_with_workers(1); });
  fmt::print("A worker hides {:.0f}% of the time of samples that take as long as the step.\n",
             100 * hidden / (inline_time / 2));
  background_save();
  growth();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
