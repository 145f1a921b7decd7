// A control loop makes a motor follow a wave. The motor has friction and an off-centre load that the controller knows
// nothing of, so a second thread learns them from what the loop observes. The loop never waits for that thread.

#include <chrono>
#include <cmath>
#include <functional>
#include <future>
#include <iostream>
#include <mutex>
#include <thread>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace {

constexpr double tick = 0.01;

struct Motor {
  /// Returns the acceleration.
  double drive(double torque) {
    const double acceleration = torque - 3 * std::sin(angle) - std::tanh(2 * speed);
    speed += tick * acceleration;
    angle += tick * speed;
    return acceleration;
  }

  double angle = 0;
  double speed = 0;
};

/// From the angle and the speed to the torque that gets lost. A batch has those three in each row.
struct Losses : fulgur::Module<torch::Tensor> {
  fulgur::Loss training_step(const torch::Tensor& rows, const fulgur::Step&) override {
    const torch::Tensor loss = torch::mse_loss(layers->forward(rows.slice(1, 0, 2)), rows.slice(1, 2));
    log("train_loss", loss);
    return loss;
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters(), {.lr = 3e-3}); }

  torch::nn::Sequential layers = register_module(
      "layers", torch::nn::Sequential(torch::nn::Linear(2, 32), torch::nn::Tanh(), torch::nn::Linear(32, 1)));
};

/// The latest observations, which one thread writes and another reads.
class Memory {
 public:
  void add(double angle, double speed, double lost) {
    const std::scoped_lock lock(mutex_);
    rows_[count_++ % rows_.size(0)].copy_(torch::tensor({angle, speed, lost}));
  }

  torch::Tensor sample() {
    const std::scoped_lock lock(mutex_);
    return rows_.index_select(0, torch::randint(std::min(count_, rows_.size(0)), {64}));
  }

 private:
  std::mutex mutex_;
  torch::Tensor rows_ = torch::zeros({4096, 3});
  std::int64_t count_ = 0;
};

struct Loop {
  /// Follows one period of the wave, with `model` unless that is null, and returns the largest error.
  double follow(const std::function<std::shared_ptr<Losses>()>& model) {
    double worst = 0;
    for (int step = 0; step < 628; ++step, time += tick) {
      const double error = std::sin(time) - motor.angle;
      double torque = -std::sin(time) + 25 * error + 10 * (std::cos(time) - motor.speed);
      const Motor before = motor;
      if (const std::shared_ptr<Losses> newest = model())
        torque += newest->layers->forward(torch::tensor({motor.angle, motor.speed})).item<double>();
      memory.add(before.angle, before.speed, torque - motor.drive(torque));
      worst = std::max(worst, std::abs(error));
      std::this_thread::sleep_for(std::chrono::microseconds(100));  // In place of waiting for the next tick.
    }
    return worst;
  }

  Motor motor{.speed = 1};
  Memory memory{};
  double time = 0;
};

}  // namespace

int main() try {
  fulgur::set_message_handler([](fulgur::MessageLevel level, std::string_view message) {
    std::clog << (level == fulgur::MessageLevel::Info ? "[info] " : "[warning] ") << message << '\n';
  });
  fulgur::seed_everything(1);
  Losses losses;
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .handle_signals = false,
                           .num_threads = 1});
  const auto snapshots = trainer.add<fulgur::ModelSnapshots<Losses>>();

  Loop loop;
  std::cout << "error without a model: " << loop.follow([] { return nullptr; }) << '\n';

  auto learner = std::async(std::launch::async, [&] {
    auto training = trainer.start(losses, {.ckpt_path = "last"});
    try {
      while (true) training.step(loop.memory.sample());
    } catch (const fulgur::Interrupted& stop) {
      return stop.ckpt_path();
    }
  });
  const auto is_learning = [&] { return learner.wait_for(std::chrono::seconds(0)) != std::future_status::ready; };
  const auto newest = [&] { return snapshots->newest(); };
  while (trainer.global_step() < 3000 && is_learning()) loop.follow(newest);
  std::cout << "error with the model: " << loop.follow(newest) << '\n';

  trainer.interrupt();
  std::cout << "the next start goes on from: " << learner.get().string() << '\n';
} catch (const std::exception& error) {
  std::cerr << "controller: " << error.what() << '\n';
  return 1;
}
