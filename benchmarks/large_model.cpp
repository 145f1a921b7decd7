// Trains a transformer of 100M parameters with Adam for a few steps, and saves it. Rank 0 then prints the highest peak
// of resident memory among the ranks in MiB, and the seconds of a step.
//
// Usage: large_model ddp|fsdp|shard_grad_op RANKS [MIB]
// With MIB, each rank can allocate at most that much.

#include <chrono>
#include <iostream>
#include <sys/resource.h>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

namespace nn = torch::nn;
using torch::Tensor;

constexpr std::int64_t width = 1024;
constexpr int steps = 4;

struct Transformer : fulgur::Module<Tensor> {
  Transformer() {
    for (int i = 0; i < 8; ++i)
      blocks->push_back(nn::TransformerEncoderLayer(
          nn::TransformerEncoderLayerOptions(width, 16).dim_feedforward(4 * width).dropout(0)));
  }

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step&) override {
    Tensor x = batch.transpose(0, 1);
    for (const auto& block : *blocks) x = block->as<nn::TransformerEncoderLayer>()->forward(x);
    return x.square().mean();
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }

  void on_train_batch_end(fulgur::Context&, const fulgur::Event&) override {
    ends.push_back(std::chrono::steady_clock::now());
  }

  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
  std::vector<std::chrono::steady_clock::time_point> ends;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("Usage: large_model ddp|fsdp|shard_grad_op RANKS [MIB]");
  const std::string way = argv[1];
  const std::int64_t ranks = std::stoi(argv[2]);
  if (argc > 3) {
    const rlimit limit{std::stoul(argv[3]) << 20U, std::stoul(argv[3]) << 20U};
    ::setrlimit(RLIMIT_DATA, &limit);
  }
  using fulgur::ShardingStrategy;
  fulgur::seed_everything(0);
  fulgur::Trainer trainer(
      {.accelerator = "cpu",
       .devices = ranks,
       .enable_model_summary = false,
       .enable_progress_bar = false,
       .max_epochs = 1,
       .num_threads = 1,
       .sharding_strategy = way == "fsdp" ? ShardingStrategy::FullShard : ShardingStrategy::ShardGradOp,
       .sharding_units = {"blocks.*"},
       .strategy = way == "ddp" ? fulgur::Strategy::Ddp : fulgur::Strategy::Fsdp});
  const fulgur::ShardingScope scope = trainer.init_module();
  Transformer model;
  trainer.fit(model, fulgur::DataLoader(torch::randn({steps * ranks * 2, 32, width}), {.batch_size = 2}));

  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const double peak = trainer.group().all_reduce(static_cast<double>(usage.ru_maxrss) / 1024, fulgur::Reduce::Max);
  const std::chrono::duration<double> elapsed = model.ends.back() - model.ends.front();
  if (trainer.is_global_zero()) std::cout << peak << ' ' << elapsed.count() / (steps - 1) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
