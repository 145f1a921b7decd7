// Prints the microseconds of a training step, over two whole epochs that follow one to warm up.
//
// Usage: step_time tiny|mlp|cnn|gpt|resnet [WORD...]
//   floor, libtorch    a bare loop with a fused optimizer, or the tutorial's loop, in place of Fulgur
//   channels_last      for those two; Fulgur uses that layout for images unless given `contiguous`
//   capture            Fulgur with that option
//   cuda               on a GPU, with the data in the host's memory
//   ranks, virtual, accumulate, monitor
//                      Fulgur on 2 ranks, as 4 virtual ranks, accumulating 4 batches, or with a DeviceStatsMonitor
//   mpi                Fulgur as a guest on the ranks of mpiexec, with libmpi_abi.so.1 in LD_PRELOAD
//   background         Fulgur with save_in_background
//   first_step         print the peak memory in MiB after the first step instead, and end

#include <chrono>
#include <dlfcn.h>
#include <iostream>
#include <set>
#include <sys/resource.h>

#include <fulgur/fulgur.h>

#include "workloads.h"

namespace bench {
namespace {

using Words = std::set<std::string>;
constexpr int timed_epochs = 2;

double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

torch::Device device_of(const Words& words) { return words.contains("cuda") ? torch::kCUDA : torch::kCPU; }

double time_epochs(const Words& words, const std::function<void()>& epoch) {
  const auto end_of = [&](int epochs) {
    for (int i = 0; i < epochs; ++i) epoch();
    if (words.contains("cuda")) torch::cuda::synchronize();
    return seconds();
  };
  const double start = end_of(1);
  return end_of(timed_epochs) - start;
}

Tensor laid_out(const Tensor& tensor, const Words& words) {
  return words.contains("channels_last") && tensor.dim() == 4 ? tensor.to(at::MemoryFormat::ChannelsLast) : tensor;
}

double run_floor(Workload& work, const Words& words) {
  const torch::Device device = device_of(words);
  const std::vector<Tensor> parameters = work.network->parameters();
  std::vector<Tensor> means;
  std::vector<Tensor> squares;
  std::vector<Tensor> steps;
  for (const Tensor& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
    steps.push_back(torch::zeros({}, device));
  }
  std::vector<Tensor> gradients(parameters.size());
  return time_epochs(words, [&] {
    for (const Tensor& index : torch::randperm(work.rows.input.size(0)).split(work.batch_size)) {
      const Tensor input = laid_out(work.rows.input.index_select(0, index).to(device), words);
      loss_of(work.network, input, work.rows.label.index_select(0, index).to(device)).backward();
      const torch::NoGradGuard no_grad;
      for (std::size_t i = 0; i < parameters.size(); ++i)
        gradients[i] = std::exchange(parameters[i].mutable_grad(), {});
      at::_foreach_add_(steps, 1);
      at::_fused_adam_(parameters, gradients, means, squares, {}, steps, 1e-3, 0.9, 0.999, 0, 1e-8, false, false);
    }
  });
}

struct Samples : torch::data::Dataset<Samples> {
  explicit Samples(Rows all) : rows(std::move(all)) {}

  torch::data::Example<> get(std::size_t index) override {
    return {rows.input[static_cast<std::int64_t>(index)], rows.label[static_cast<std::int64_t>(index)]};
  }
  std::optional<std::size_t> size() const override { return rows.input.size(0); }

  Rows rows;
};

double run_tutorial(Workload& work, const Words& words) {
  const auto loader =
      torch::data::make_data_loader(Samples(work.rows).map(torch::data::transforms::Stack<>()), work.batch_size);
  torch::optim::Adam optimizer(work.network->parameters());
  const torch::Device device = device_of(words);
  return time_epochs(words, [&] {
    for (const auto& batch : *loader) {
      optimizer.zero_grad();
      loss_of(work.network, laid_out(batch.data.to(device), words), batch.target.to(device)).backward();
      optimizer.step();
    }
  });
}

struct Model : fulgur::Module<Rows> {
  explicit Model(const nn::Sequential& layers) : network(register_module("network", layers)) {}

  fulgur::Loss training_step(const Rows& batch, const fulgur::Step&) override {
    Tensor loss = loss_of(network, batch.input, batch.label);
    log("loss", loss, {.on_epoch = true, .prog_bar = true});
    return loss;
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters()); }

  // From the start of the second epoch until the last checkpoint is written.
  void on_train_epoch_start(fulgur::Context& context, const fulgur::Event&) override {
    if (context.current_epoch() == 1) elapsed = -seconds();
  }
  void on_train_end(fulgur::Context&, const fulgur::Event&) override { elapsed += seconds(); }

  nn::Sequential network;
  double elapsed = 0;
};

void report_memory(fulgur::Context& /*context*/, const fulgur::Event& /*event*/) {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  std::cout << usage.ru_maxrss / 1024 << '\n' << std::flush;
  std::_Exit(0);
}

/// Calls MPI as a solver would, through the standard ABI, so that building this needs none.
struct MpiSession {
  MpiSession() { function<int(int*, char***)>("MPI_Init")(nullptr, nullptr); }
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;
  ~MpiSession() { finalize(); }

  template <class Function>
  static Function* function(const char* name) {
    void* found = ::dlsym(RTLD_DEFAULT, name);
    if (!found) throw std::runtime_error("Put libmpi_abi.so.1 into LD_PRELOAD.");
    return reinterpret_cast<Function*>(found);
  }

  int (*finalize)() = function<int()>("MPI_Finalize");
  fulgur::MpiCommunicator world = fulgur::MpiCommunicator::from_fortran(0x101);
};

/// Nothing on the ranks other than 0.
std::optional<double> run_fulgur(Workload& work, const Words& words) {
  using fulgur::MemoryFormat;
  const bool has_images = work.rows.input.dim() == 4 && !words.contains("contiguous");
  std::optional<MpiSession> mpi;
  if (words.contains("mpi")) mpi.emplace();
  const int own_ranks = words.contains("ranks") ? 2 : 1;
  fulgur::Trainer trainer({.accelerator = words.contains("cuda") ? "cuda" : "cpu",
                           .accumulate_grad_batches = words.contains("accumulate") ? 4 : 1,
                           .capture = words.contains("capture"),
                           .communicator = mpi ? std::optional(mpi->world) : std::nullopt,
                           .devices = mpi ? -1 : own_ranks,
                           .log_every_n_steps = words.contains("monitor") ? 1'000'000 : 50,
                           .max_epochs = 1 + timed_epochs,
                           .memory_format = has_images ? MemoryFormat::ChannelsLast : MemoryFormat::Preserve,
                           .save_in_background = words.contains("background"),
                           .virtual_ranks = words.contains("virtual") ? std::optional<std::int64_t>(4) : std::nullopt});
  if (words.contains("monitor")) trainer.add<fulgur::DeviceStatsMonitor>();
  if (words.contains("first_step")) trainer.add<fulgur::LambdaCallback>({.on_train_batch_end = report_memory});
  Model model(work.network);
  trainer.fit(model, fulgur::DataLoader(work.rows, {.batch_size = work.batch_size, .shuffle = true}));
  if (!trainer.is_global_zero()) return std::nullopt;
  return model.elapsed * static_cast<double>(trainer.world_size());  // Each of two ranks takes half as many steps.
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  torch::set_num_threads(1);
  Workload work = make_workload(argc > 1 ? argv[1] : "");
  const Words words(argv + 2, argv + argc);
  work.network->to(device_of(words));
  for (const Tensor& parameter : work.network->parameters()) parameter.set_data(laid_out(parameter, words));
  std::optional<double> elapsed;
  if (words.contains("floor")) {
    elapsed = run_floor(work, words);
  } else {
    elapsed = words.contains("libtorch") ? run_tutorial(work, words) : run_fulgur(work, words);
  }
  if (elapsed) std::cout << *elapsed * 1e6 / static_cast<double>(timed_epochs * work.steps()) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
