// A program with classes of its own and without defaults, for test_cli.py. It prints what its parts were given.

#include <functional>
#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

using torch::Tensor;

struct Line : fulgur::Module<Tensor> {
  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step& /*step*/) override {
    return (weight * batch).sum();
  }
  void on_fit_end(fulgur::Context& context, const fulgur::Event& /*event*/) override {
    std::cout << "rank " + std::to_string(context.global_rank()) + " drew " + std::to_string(drawn) + '\n'
              << std::flush;
    if (context.is_global_zero()) std::cout << "weight " << weight.item<double>() << '\n';
  }

  Tensor weight = register_parameter("weight", torch::zeros(1));
  std::int64_t drawn = torch::randint(1'000'000'000, {1}).item<std::int64_t>();
};

struct Ones : fulgur::DataModule<Tensor> {
  fulgur::DataLoader<Tensor> train_dataloader() override { return {torch::ones({2, 1}), {.batch_size = 1}}; }
};

struct Greeter : fulgur::Callback {
  struct Options {
    std::function<void()> after{};
    Tensor gift{};
    std::string greeting = "hello";
  };
  explicit Greeter(Options given) : options(std::move(given)) {}
  void on_train_start(fulgur::Context& /*context*/, const fulgur::Event& /*event*/) override {
    std::cout << options.greeting << '\n';
  }

  Options options;
};

struct Farewell : fulgur::Logger {
  void log_metrics(const fulgur::Scalars& /*metrics*/, std::int64_t /*step*/) override {}
  void finalize(fulgur::Status /*status*/) override { std::cout << "farewell\n"; }
};

struct DescentOptions {
  double lr = 1;
};

struct Descent : fulgur::optim::BasicOptimizer<DescentOptions> {
  Descent(std::vector<Tensor> params, Options options) { add_param_group(std::move(params), options); }
  void update(const Options& options, const std::vector<fulgur::optim::Slot>& slots) override {
    for (const auto& slot : slots) slot.param.sub_(slot.param.grad(), options.lr);
  }
};

struct Doubling : fulgur::optim::Scheduler {
  double lr_at(const fulgur::optim::Tick& tick) const override { return tick.step == 0 ? tick.base_lr : 2 * tick.lr; }
};

int main(int argc, char** argv) {
  return fulgur::cli<Line, Ones>(argc, argv,
                                 {.classes = {fulgur::cli_class<Greeter>("mine.Greeter"), fulgur::cli_class<Farewell>(),
                                              fulgur::cli_class<Descent>(), fulgur::cli_class<Doubling>()}});
}
